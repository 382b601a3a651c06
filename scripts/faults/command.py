"""What the three scripts share: flags, a directory to work in, and a tidy end."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

from confluent_kafka import KafkaException

from harness import ROOT
from harness.cluster import NodeExited

PASSED, FAILED, COULD_NOT_RUN = range(3)
BEGAN = time.monotonic()


class ClusterFailed(Exception):
    """It is the cluster's fault, and not this machine's."""


class StoppedAfterFailure(SystemExit):
    """An interrupt that leaves the files, as they show a failure."""


@contextmanager
def judging() -> Iterator[None]:
    """Once a cluster has formed, a crash, a wait in vain or a refused request is its failure."""
    try:
        yield
    except (NodeExited, TimeoutError, KafkaException, subprocess.SubprocessError) as error:
        raise ClusterFailed(error) from error


def parser(name: str, description: str, example: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        prog=f"scripts/{name}",
        description=description,
        epilog="It exits with 0 for a pass, 1 for a failure and 2 if it could not run. "
        f"Example: scripts/{name} {example}",
    )
    add = flags.add_argument
    add("--binary", type=executable, metavar="FILE", help="a logboom binary, instead of a fresh release build")
    add("--data-dir", type=Path, default=ROOT / "target/faults", metavar="DIR", help="where the run keeps its files")
    return flags


def executable(text: str) -> Path:
    if not shutil.which(path := Path(text).resolve()):
        raise argparse.ArgumentTypeError(f"{text!r} is not an executable file")
    return path


def say(text: str) -> None:
    print(f"{time.monotonic() - BEGAN:7.1f} s  {text}", file=sys.stderr)


def run(flags: argparse.ArgumentParser, script: Callable[[argparse.Namespace, Path], int]) -> NoReturn:
    """Runs `script` in a new directory, which stays only if something went wrong, and exits with its status."""
    arguments = flags.parse_args()
    # Under nohup, SIGHUP stays ignored.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, interrupt)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, interrupt)

    def tell(news: object) -> None:
        # The terminal may have hung up.
        with suppress(OSError):
            print(f"{flags.prog}: {news}", file=sys.stderr)

    directory, status, keeps = None, COULD_NOT_RUN, False
    try:
        arguments.data_dir.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(dir=arguments.data_dir.resolve(), prefix=f"{Path(flags.prog).name}-"))
        status = script(arguments, directory)
    except SystemExit as stopped:
        tell("stopped")
        status, keeps = int(stopped.code or 0), isinstance(stopped, StoppedAfterFailure)
    except ClusterFailed as failure:
        tell(f"failed: {failure}")
        status = FAILED
    except (OSError, RuntimeError, KafkaException, subprocess.SubprocessError) as error:
        tell(error)
    if directory and (keeps or status in (FAILED, COULD_NOT_RUN)) and any(directory.iterdir()):
        tell(f"the logs and the data are in {directory}")
    elif directory:
        shutil.rmtree(directory)
    sys.stdout.flush()
    # An orderly exit would wait for librdkafka's threads, and they for brokers that are gone.
    os._exit(status)


def interrupt(number: int, _frame: FrameType | None) -> None:
    """Leaving by an exception stops the nodes before their files are deleted."""
    sys.exit(128 + number)
