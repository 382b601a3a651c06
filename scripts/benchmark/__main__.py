"""The command line of scripts/bench."""

import argparse
import functools
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmark import commands, machine, report
from benchmark.plan import COMPARISONS, FIXED_RATE, KAFKA, LOGBOOM, MAX_SHARE_OF_KAFKA, RATE, WORKLOADS, Window
from benchmark.report import Results
from benchmark.session import Case, Contender, Session, fresh_session
from harness import ROOT
from harness.cluster import kafka, logboom
from harness.tools import logboom_binary, positive, shell

START = "start"
# A node otherwise keeps a deleted topic's files for a minute, and its cleaner sleeps for 15 s at a time.
PROMPTNESS = {"log.segment.delete.delay.ms": 100, "log.initial.task.delay.ms": 0, "log.cleaner.backoff.ms": 100}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures Logboom beside Apache Kafka. Progress goes to standard error, the table to output.",
        epilog="example: scripts/bench --system logboom --workload producers --promise durable --window 2 --windows 1",
    )
    add = parser.add_argument
    add("--commands", action="store_true", help="compare the command-line tools, in place of the brokers")
    add("--lines", type=positive, default=1_000_000, metavar="N", help="for --commands (%(default)s)")
    add("--system", choices=["kafka", "logboom"], help="measure only this one")
    add("--workload", nargs="+", choices=[*WORKLOADS, START], default=[*WORKLOADS, START], help="default: all")
    add("--promise", nargs="+", choices=COMPARISONS, default=list(COMPARISONS), help="default: all")
    add("--window", type=float, default=6, metavar="SECONDS", help="length of a window (%(default)s)")
    add("--windows", type=positive, default=3, metavar="N", help="windows, and starts, for each median (%(default)s)")
    add("--rate", type=positive, help=f"records/s for latency ({FIXED_RATE}, or less if Kafka needs it)")
    add("--warm", type=float, default=330, metavar="SECONDS", help="longest that Kafka is warmed (%(default)s)")
    add("--kafka-heap", default="1G", metavar="SIZE", help="heap of each Kafka node (%(default)s)")
    add("--binary", type=Path, metavar="FILE", help="a logboom binary, instead of a fresh release build")
    add("--data-dir", type=Path, default=ROOT / "target/bench", metavar="DIR", help="on the disk to measure")
    return parser.parse_args()


def install(arguments: argparse.Namespace) -> list[Contender]:
    """Builds all before anything is timed. Kafka comes first, because its rates limit the fixed paces."""
    shell("install_go scripts/loadgen")
    contenders = []
    if arguments.system != "logboom":
        shell("install_kafka")
        contenders.append(Contender(KAFKA, kafka(arguments.kafka_heap), PROMPTNESS))
    if arguments.system != "kafka":
        contenders.append(Contender(LOGBOOM, logboom(logboom_binary(arguments.binary)), PROMPTNESS))
    return contenders


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        asked = itertools.product((name for name in WORKLOADS if name in arguments.workload), arguments.promise)
        self._wanted = [(name, comparison) for name, comparison in asked if comparison in WORKLOADS[name].comparisons]
        self.workloads = list(dict.fromkeys(name for name, _ in self._wanted))
        # The fixed paces, by workload and comparison, once Kafka has been measured.
        self._rates: dict[tuple[str, str], int] = {}

    def measure(self, contender: Contender) -> Results:
        results = Results()
        for _ in range(self._arguments.windows - 1 if START in self._arguments.workload else 0):
            with fresh_session(contender, self._arguments.data_dir) as session:
                results.starts.append(session.start)
        with fresh_session(contender, self._arguments.data_dir) as session:
            results.starts.append(session.start)
            results.windows = self._measure_workloads(contender.name, session)
        return results

    def _measure_workloads(self, system: str, session: Session) -> dict[tuple[str, str], list[Window]]:
        # Comparisons that ask the same of this system share their windows.
        @functools.cache
        def windows(case: Case) -> list[Window]:
            return [session.run(case, self._arguments.window) for _ in range(self._arguments.windows)]

        if system == KAFKA:
            limits = {key: (limit, key[1]) for key in self._wanted if (limit := WORKLOADS[key[0]].limited_by)}
            if self._arguments.rate:
                limits.clear()
            cases = dict.fromkeys(self._case(system, *key) for key in [*self._wanted, *limits.values()])
            session.warm(list(cases), self._arguments.warm)
            for key, limiting in limits.items():
                sustained = median(map(RATE.of, windows(self._case(system, *limiting))))
                self._rates[key] = min(FIXED_RATE, int(MAX_SHARE_OF_KAFKA * sustained))
        return {key: windows(self._case(system, *key)) for key in self._wanted}

    def _case(self, system: str, workload: str, comparison: str) -> Case:
        rate = self._arguments.rate or self._rates.get((workload, comparison), FIXED_RATE)
        return Case(workload, COMPARISONS[comparison][system], rate if WORKLOADS[workload].limited_by else None)


def main() -> None:
    arguments = parse_arguments()
    # Exiting by exception stops the nodes and deletes their data.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("bench: stopped"))
    arguments.data_dir = arguments.data_dir.resolve()
    arguments.data_dir.mkdir(parents=True, exist_ok=True)
    if arguments.commands:
        shell("install_kafka; need kcat kcat")
        print(
            commands.compare(logboom_binary(arguments.binary), arguments.data_dir, arguments.lines, arguments.windows)
        )
        print(f"\n{machine.describe()}. Median of {arguments.windows} runs, with {arguments.lines:,} lines.")
        return

    # The compiler threads then stay, and so keep the priority that they are given.
    os.environ["KAFKA_OPTS"] = f"-XX:-UseDynamicNumberOfCompilerThreads {os.environ.get('KAFKA_OPTS', '')}"
    benchmark = Benchmark(arguments)
    results = {contender.name: benchmark.measure(contender) for contender in install(arguments)}

    print(report.table(results, benchmark.workloads, arguments.promise))
    print(f"\n{machine.describe()}. Median of {arguments.windows} windows of {arguments.window:g} s.")
    if KAFKA in results and benchmark.workloads:
        print(f"{report.warmth(results[KAFKA])} Its heap was {arguments.kafka_heap}.")


if __name__ == "__main__":
    try:
        main()
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
