"""Runs client programs. Their standard error goes to pytest, which shows it on failure."""

import subprocess

from harness import KAFKA, TIED_TO_US
from harness.cluster import CLEAN_EXITS
from harness.wait import PATIENCE_SECONDS


def run(*command, stdin="", stderr=None):
    """Runs a program that must succeed, and returns its output."""
    arguments = [str(argument) for argument in command]
    done = subprocess.run(
        arguments, input=stdin, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=PATIENCE_SECONDS
    )
    assert done.returncode == 0, f"{' '.join(arguments)} exited with {done.returncode}:\n{done.stdout}"
    return done.stdout


def tool(cluster, name, *arguments):
    """Runs one of Apache Kafka's tools against the cluster."""
    return run(KAFKA, name, "--bootstrap-server", cluster.bootstrap, *arguments)


class Background:
    """A program that runs until it is stopped."""

    def __init__(self, command, output):
        self._output = output
        with output.open("w") as file:
            self._process = subprocess.Popen([*TIED_TO_US, *command], stdin=subprocess.DEVNULL, stdout=file)
        self._stopped = False

    def output(self):
        """What it has printed so far."""
        assert self._stopped or self._process.poll() is None, f"{self._process.args} exited by itself"
        return self._output.read_text()

    def stop(self):
        self._stopped = True
        self._process.terminate()
        assert self._process.wait(PATIENCE_SECONDS) in CLEAN_EXITS

    def kill(self):
        self._process.kill()
        self._process.wait()
