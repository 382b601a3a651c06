"""One fresh cluster of one system, and the load generator's runs against it."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmark import machine
from benchmark.plan import TOPIC_CONFIGS, WORKLOADS, Start, Window
from harness import GO_PROGRAMS
from harness.cluster import NODE_IDS, Cluster, System
from harness.wait import wait_for

# A window ends early once it has written this much. Each node stores a copy.
MAX_WINDOW_BYTES = 2_000_000_000
IDLE_SECONDS = 2
WARMING_WINDOW_SECONDS = 4
# The compilers are quiet when those of all three nodes together use less than this share of one core.
QUIET = 0.05


@dataclass(frozen=True)
class Contender:
    name: str
    system: System
    properties: Mapping[str, object]


@dataclass(frozen=True)
class Case:
    workload: str
    promise: str
    # For a fixed pace: records a second.
    rate: int | None = None

    def __str__(self) -> str:
        return f"{self.workload}, {self.promise}" + (f", {self.rate}/s" if self.rate else "")


class Session:
    def __init__(self, name: str, cluster: Cluster, started_at: float) -> None:
        self._name = name
        self._cluster = cluster
        self._topics = (f"load-{n}" for n in itertools.count())
        self._loadgen("-first-write", "-topic=first", "-partitions=1")
        seconds = time.monotonic() - started_at

        self._pids = [node.pid for node in cluster.nodes]
        self._compilers = machine.Compilers(self._pids)
        self._compilers.raise_priority()
        time.sleep(IDLE_SECONDS)
        self.start = Start(seconds, max(map(machine.memory, self._pids)))
        self.say(f"first write after {seconds:.2f} s; process ids {self._pids}")

    def run(self, case: Case, seconds: float) -> Window:
        topic = next(self._topics)
        flags = [
            *WORKLOADS[case.workload].flags.split(),
            *(f"-config={config}" for config in TOPIC_CONFIGS[self._name][case.promise]),
            *(f"-pid={pid}" for pid in self._pids),
            *([f"-rate={case.rate}"] if case.rate else []),
            f"-topic={topic}",
            f"-window={seconds}s",
            f"-max-bytes={MAX_WINDOW_BYTES}",
        ]
        if WORKLOADS[case.workload].fills_cache:
            machine.fill_page_cache(self._cluster.directory, len(NODE_IDS) * MAX_WINDOW_BYTES)
        for pid in self._pids:
            machine.reset_peak_memory(pid)

        began, compiled = time.monotonic(), self._compilers.cpu_seconds()
        measured = json.loads(self._loadgen(*flags))
        compiling = (self._compilers.cpu_seconds() - compiled) / (time.monotonic() - began)
        window = Window(**measured, peak_memory=max(map(machine.peak_memory, self._pids)), compiling=compiling)

        # No window should pay for the last one's data.
        wait_for(f"the files of {topic} to go", lambda: not any(self._cluster.directory.glob(f"*/{topic}-*")))
        os.sync()
        figures = "; ".join(f"{figure.name}: {figure.of(window):.5g}" for figure in WORKLOADS[case.workload].figures)
        self.say(f"{case}: {figures}" + (f"; compiling: {compiling:.0%}" if compiling else ""))
        return window

    def warm(self, cases: Sequence[Case], limit_seconds: float) -> None:
        """Runs the cases in turn, each until the compilers stay quiet through it.

        Taking turns lets the JVM see every path early, so that a later case does not undo an earlier one's code.
        """
        deadline = time.monotonic() + limit_seconds
        cold = list(cases)
        while cold and time.monotonic() < deadline:
            case = cold.pop(0)
            if self.run(case, WARMING_WINDOW_SECONDS).compiling >= QUIET:
                cold.append(case)
        self.say("still compiling at the time limit" if cold else "warm")

    def say(self, text: str) -> None:
        print(f"{self._name}: {text}", file=sys.stderr)

    def _loadgen(self, *flags: str) -> bytes:
        command = [str(GO_PROGRAMS / "loadgen"), f"-brokers={self._cluster.bootstrap}", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as loadgen:
            try:
                while True:
                    try:
                        output, _ = loadgen.communicate(timeout=1)
                        break
                    except subprocess.TimeoutExpired:
                        self._cluster.check()
            finally:
                loadgen.kill()
        if loadgen.returncode:
            logs = "".join(f"\n\nnode {node.id}:\n{node.log_tail(20)}" for node in self._cluster.nodes)
            raise RuntimeError(f"the load generator failed on {self._name}{logs}")
        return output


@contextmanager
def fresh_session(contender: Contender, parent: Path) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        cluster = Cluster(contender.system, Path(directory), contender.properties)
        started_at = time.monotonic()
        with cluster.running():
            yield Session(contender.name, cluster, started_at)
