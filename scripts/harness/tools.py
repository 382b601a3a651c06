"""What the scripts' command lines share."""

import subprocess
from pathlib import Path

from harness import ROOT


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise ValueError(text)
    return value


def shell(command: str) -> str:
    """Runs a command that may use the functions of scripts/tools.sh."""
    script = f"source scripts/tools.sh; {command}"
    return subprocess.check_output(["bash", "-euc", script], cwd=ROOT, text=True).strip()


def logboom_binary(chosen: Path | None) -> Path:
    binary = chosen or shell('cargo build --release --bin logboom; echo "$cargo_target/release/logboom"')
    return Path(binary).resolve()
