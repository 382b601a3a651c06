"""Logboom's command-line tools beside Kafka's and kcat, all against one Logboom cluster."""

import itertools
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmark import plan
from harness import KAFKA, TIED_TO_US
from harness.cluster import Cluster, logboom

KCAT = "kcat"
# With its default queue, kcat pauses for a second whenever that fills.
KCAT_QUEUE = ("-X", "queued.min.messages=1000000", "-X", "queued.max.messages.kbytes=1000000")
TOOLS = (plan.KAFKA, KCAT, plan.LOGBOOM)
LIST, PRODUCE, CONSUME = "topics --list", "console-producer", "console-consumer"
LINE_BYTES = 100
PARTITIONS = 6
# How many times as fast as each other tool Logboom's must be.
TARGETS = {LIST: {plan.KAFKA: 20}, PRODUCE: {plan.KAFKA: 2, KCAT: 1}, CONSUME: {plan.KAFKA: 2, KCAT: 1}}

Words = Sequence[str | Path]


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float


def run(command: Words, output: Path, stdin: Path = Path(os.devnull)) -> Run:
    """Times a program from its start to its exit."""
    with stdin.open("rb") as source, output.open("wb") as sink:
        started = time.perf_counter()
        process = subprocess.Popen([*TIED_TO_US, *command], stdin=source, stdout=sink)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Run(seconds, usage.ru_utime + usage.ru_stime)


class Race:
    def __init__(self, binary: Path, cluster: Cluster, count: int) -> None:
        self._binary, self._bootstrap, self._count = binary, cluster.bootstrap, count
        self._input, self._output = cluster.directory / "input", cluster.directory / "output"
        self._topics = (f"lines-{n}" for n in itertools.count())
        letters = "".join(random.Random(0).choices(string.ascii_letters, k=1 << 20))
        starts = itertools.cycle(range(0, len(letters) - LINE_BYTES, LINE_BYTES))
        lines = (f"{n:010} {letters[at : at + LINE_BYTES - 11]}\n" for n, at in zip(range(count), starts, strict=False))
        self._input.write_text("".join(lines))

    def lap(self, tool: str) -> Iterator[tuple[str, Run]]:
        """Lists the topics, writes the lines to a new one and reads them back, checking each step."""
        topic = next(self._topics)
        self._ours("topics", "--create", "--topic", topic, "--partitions", str(PARTITIONS))
        self._ours("get-offsets", "--topic", topic)
        os.sync()
        commands = self._commands(tool, topic)
        yield LIST, run(commands[LIST], self._output)
        if topic not in self._output.read_text():
            raise RuntimeError(f"{tool} did not list {topic}")
        yield PRODUCE, run(commands[PRODUCE], self._output, self._input)
        os.sync()
        yield CONSUME, run(commands[CONSUME], self._output)
        if b"".join(sorted(self._output.read_bytes().splitlines(keepends=True))) != self._input.read_bytes():
            raise RuntimeError(f"{tool} did not read back what it wrote")
        self._ours("topics", "--delete", "--topic", topic)

    def _commands(self, tool: str, topic: str) -> dict[str, Words]:
        count = str(self._count)
        if tool == KCAT:
            kcat = (KCAT, "-q", "-b", self._bootstrap)
            return {
                LIST: (*kcat, "-L"),
                PRODUCE: (*kcat, "-P", "-t", topic, "-X", "enable.idempotence=true"),
                CONSUME: (*kcat, *KCAT_QUEUE, "-C", "-t", topic, "-o", "beginning", "-c", count),
            }
        program = KAFKA if tool == plan.KAFKA else self._binary
        connect = ("--bootstrap-server", self._bootstrap)
        return {
            LIST: (program, "topics", *connect, "--list"),
            PRODUCE: (program, PRODUCE, *connect, "--topic", topic),
            CONSUME: (program, CONSUME, *connect, "--topic", topic, "--from-beginning", "--max-messages", count),
        }

    def _ours(self, tool: str, *flags: str) -> None:
        run((self._binary, tool, "--bootstrap-server", self._bootstrap, *flags), self._output)


def compare(binary: Path, data_dir: Path, lines: int, laps: int) -> str:
    """Returns a Markdown table."""
    runs: dict[tuple[str, str], list[Run]] = defaultdict(list)
    with tempfile.TemporaryDirectory(dir=data_dir) as directory:
        cluster = Cluster(logboom(binary), Path(directory), {"group.initial.rebalance.delay.ms": 0})
        with cluster.running():
            race = Race(binary, cluster, lines)
            # Untimed, so that no tool pays for the first use of the nodes' memory.
            list(race.lap(plan.LOGBOOM))
            for _, tool in itertools.product(range(laps), TOOLS):
                for task, measured in race.lap(tool):
                    print(
                        f"{tool}, {task}: {measured.seconds:.3f} s, {measured.cpu_seconds:.3f} s of CPU",
                        file=sys.stderr,
                    )
                    runs[task, tool].append(measured)

    rows: list[tuple[str, ...]] = [("Command", "Figure", *TOOLS, "Target"), ("---", "---", "--:", "--:", "--:", "---")]
    for task, targets in TARGETS.items():
        millis = {tool: 1e3 * median(each.seconds for each in runs[task, tool]) for tool in TOOLS}
        rows.append((f"`{task}`", "start to exit, ms", *cells(millis, targets)))
        if task != LIST:
            nanos = {tool: 1e9 * median(each.cpu_seconds for each in runs[task, tool]) / lines for tool in TOOLS}
            rows.append(("", "CPU for each record, ns", *cells(nanos, {KCAT: 1})))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def cells(costs: dict[str, float], targets: dict[str, int]) -> tuple[str, ...]:
    ratios = {tool: costs[tool] / costs[plan.LOGBOOM] for tool in targets}
    verdicts = (
        f"{ratios[tool]:.1f}x {tool} ({target}x {'met' if ratios[tool] >= target else 'missed'})"
        for tool, target in targets.items()
    )
    return (*(f"{costs[tool]:,.0f}" for tool in TOOLS), ", ".join(verdicts))
