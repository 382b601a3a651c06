"""A client that writes to every partition all the time, and the gaps between its acknowledgements."""

import itertools
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOBase

from faults.admin import PARTITIONS
from harness import GO_PROGRAMS, TIED_TO_US
from harness.cluster import Cluster

LONGEST_RUN = "10m"
# Writes are flowing while each partition has one acknowledged this often.
FLOWING_SECONDS = 0.25


class Probe:
    def __init__(self, process: subprocess.Popen[bytes], output: TextIOBase) -> None:
        self._process, self._output = process, output
        self._unfinished_line = ""
        self._acknowledged: list[list[float]] = [[] for _ in PARTITIONS]

    def longest_pauses(self, since: float) -> list[float]:
        """For each partition, the longest time without an acknowledgement that reaches past `since`."""
        now = time.monotonic()
        self._read()
        spans = (itertools.pairwise([0, *times, now]) for times in self._acknowledged)
        return [max(end - start for start, end in partition if end >= since) for partition in spans]

    def has_flowed(self, seconds: float) -> bool:
        return max(self.longest_pauses(since=time.monotonic() - seconds)) < FLOWING_SECONDS

    def _read(self) -> None:
        if self._process.poll() is not None:
            raise TimeoutError("the client has given up")
        *lines, self._unfinished_line = (self._unfinished_line + self._output.read()).split("\n")
        for partition, at in map(str.split, lines):
            self._acknowledged[int(partition)].append(float(at))


@contextmanager
def probing(cluster: Cluster, topic: str) -> Iterator[Probe]:
    path = cluster.directory / f"{topic}.acknowledged"
    flags = (f"-brokers={cluster.bootstrap}", f"-topic={topic}", f"-partitions={len(PARTITIONS)}")
    command = [*TIED_TO_US, str(GO_PROGRAMS / "loadgen"), "-probe", f"-window={LONGEST_RUN}", *flags]
    with path.open("w") as sink, path.open() as output, subprocess.Popen(command, stdout=sink) as process:
        try:
            yield Probe(process, output)
        finally:
            process.kill()
