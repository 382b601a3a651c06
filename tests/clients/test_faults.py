"""The scripts that drop real packets: they work, say what they lack, and leave nothing behind."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from harness import ROOT, TIED_TO_US
from harness.wait import PATIENCE_SECONDS, wait_for


@pytest.fixture(autouse=True)
def observer():
    """The scripts start their own clusters."""


@pytest.fixture
def flags(binary, tmp_path):
    return [f"--binary={binary}", f"--data-dir={tmp_path / 'runs'}"]


def attempt(*command, **options):
    return subprocess.run(
        [*TIED_TO_US, *command], capture_output=True, text=True, timeout=5 * PATIENCE_SECONDS, **options
    )


def namespaces():
    """The network namespace of each live process."""
    found = {}
    for link in Path("/proc").glob("[0-9]*/ns/net"):
        with suppress(OSError):
            found[int(link.parts[2])] = link.readlink()
    return found


def test_a_short_run_under_packet_loss_passes(flags, tmp_path):
    history = tmp_path / "history.jsonl"
    done = attempt(ROOT / "scripts/packet-loss", *flags, "--seed=1", "--seconds=20", f"--history={history}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"dropped [1-9]", done.stdout)

    lines = [json.loads(line) for line in history.read_text().splitlines()]
    succeeded = {op for line in lines if line.get("call", {}).get("result") == "ok" for op in line["call"]["op"]}
    assert succeeded == {"produce", "seek", "poll", "commit", "end_offset", "fetch_offset"}
    reads = [line["final_read"] for line in lines if "final_read" in line]
    assert {read["replica"] for read in reads} == {None, 1, 2, 3}
    assert all(read["records"] for read in reads)


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_an_interrupted_run_leaves_nothing_behind(flags, tmp_path, ending):
    ending = signal.Signals[ending]
    # This seed begins by freezing a node, which then cannot act on any signal but SIGKILL.
    command = [*TIED_TO_US, ROOT / "scripts/packet-loss", *flags, "--seed=22"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as script:
        try:
            assert any("freeze" in line for line in script.stderr)
            children = Path(f"/proc/{script.pid}/task/{script.pid}/children").read_text().split()
            made = {namespaces().get(int(pid)) for pid in [script.pid, *children]} - {None}
            assert len(made) == 5
            assert namespaces()[os.getpid()] not in made
            # A terminal sends Ctrl-C to the whole process group.
            (os.killpg if ending == signal.SIGINT else os.kill)(script.pid, ending)
            status = script.wait(PATIENCE_SECONDS)
        finally:
            script.kill()
    wait_for("every process to leave the namespaces", lambda: made.isdisjoint(namespaces().values()))
    if ending != signal.SIGKILL:
        assert status == 128 + ending
        assert not list((tmp_path / "runs").iterdir())


ENDING = """
from contextlib import nullcontext
from faults import command
from harness.cluster import NodeExited

def main(arguments, directory):
    (directory / "history.jsonl").touch()
    with {context}():
        raise {error}

command.run(command.parser("ending", "", ""), main)
"""


@pytest.mark.parametrize(
    ("context", "error", "status"),
    [
        ("nullcontext", "NodeExited()", 2),
        ("command.judging", "NodeExited()", 1),
        ("command.judging", "TimeoutError()", 1),
        ("command.judging", "FileNotFoundError()", 2),
        ("nullcontext", "command.StoppedAfterFailure(130)", 130),
    ],
)
def test_a_bad_end_is_blamed_on_the_right_party_and_keeps_its_files(tmp_path, context, error, status):
    script = ENDING.format(context=context, error=error)
    done = attempt("env", f"PYTHONPATH={ROOT / 'scripts'}", sys.executable, "-c", script, f"--data-dir={tmp_path}")
    assert done.returncode == status, done.stderr
    [kept] = tmp_path.glob("*/history.jsonl")
    assert str(kept.parent) in done.stderr


def test_a_missing_tool_is_named(flags, tmp_path):
    (tmp_path / "ip").touch(mode=0o755)
    environment = [f"PATH={tmp_path}", f"PYTHONPATH={ROOT / 'scripts'}"]
    done = attempt("env", *environment, sys.executable, "-m", "faults.packet_loss", *flags)
    assert done.returncode == 2
    assert "nft is missing: install it (on Debian, the package is nftables)" in done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give up a capability")
@pytest.mark.parametrize("capability", ["sys_admin", "net_admin"])
def test_a_missing_privilege_is_named(flags, capability):
    done = attempt(f"--bounding-set=-{capability}", ROOT / "scripts/packet-loss", *flags)
    assert done.returncode == 2
    assert f"CAP_{capability.upper()}" in done.stderr


def test_pauses_are_measured_for_each_role_in_a_failed_link(flags):
    done = attempt(ROOT / "scripts/pauses", *flags, "--system=logboom", "--fault=link", "--repeats=1")
    # Whether the targets are met depends on the machine.
    assert done.returncode in (0, 1), done.stderr
    assert len(re.findall(r"^\| The link .* \| \d+\.\d\d \| under 4 s", done.stdout, re.MULTILINE)) == 5
