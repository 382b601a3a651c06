"""scripts/false-alarms: a healthy cluster on an overloaded machine must not take any node for dead."""

import argparse
import itertools
import json
import re
import subprocess
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path

from benchmark.plan import WORKLOADS
from faults import command
from faults.admin import Admin
from faults.saturate import Counters, saturating
from harness import GO_PROGRAMS, TIED_TO_US
from harness.cluster import Cluster, logboom
from harness.tools import logboom_binary, positive, shell
from harness.wait import wait_for

WINDOW_SECONDS = 10
MAX_WINDOW_BYTES = 500_000_000
# What the nodes' logs say of each event. The last is only reported: it costs no leader, and a slow disk earns it.
ALARMS = {
    "controller elections": r"is the active controller in term",
    "fenced brokers": r"was fenced",
    "leader changes": r"has (?:leader \d+|no leader) at epoch [1-9]",
}
EVENTS = {**ALARMS, "ISR shrinks": r"fell behind"}


class Logs:
    """What the nodes log from now on."""

    def __init__(self, cluster: Cluster) -> None:
        self._starts = {node.log: node.log.stat().st_size for node in cluster.nodes}

    def events(self) -> dict[str, list[str]]:
        """Every node logs each event, so this takes the lines of the node that has the most."""
        logs = [log.read_bytes()[start:].decode(errors="replace") for log, start in self._starts.items()]
        found = {name: [re.findall(f".*{words}.*", log) for log in logs] for name, words in EVENTS.items()}
        return {name: max(lines, key=len) for name, lines in found.items()}


def load(cluster: Cluster, workloads: list[str], seconds: int) -> bool:
    """Runs the benchmark's workloads in turn, and says whether every record arrived. Each window has a new topic."""
    deadline = time.monotonic() + seconds
    for number, name in enumerate(itertools.cycle(workloads)):
        if time.monotonic() >= deadline:
            break
        flags = [f"-brokers={cluster.bootstrap}", f"-topic=load-{number}", *WORKLOADS[name].flags.split()]
        flags += [f"-window={WINDOW_SECONDS}s", f"-max-bytes={MAX_WINDOW_BYTES}"]
        done = subprocess.run([*TIED_TO_US, str(GO_PROGRAMS / "loadgen"), *flags], stdout=subprocess.PIPE)
        cluster.check()
        if done.returncode:
            return False
        window = json.loads(done.stdout)
        command.say(f"{name}: {window['records']:,} records in {window['seconds']:.1f} s")
    return True


def raise_a_true_alarm(cluster: Cluster, admin: Admin) -> None:
    """Proves that the logs would have shown each alarm, since a change of their wording would pass for silence."""
    logs = Logs(cluster)
    cluster.node(admin.controller()).freeze()
    wait_for("a frozen controller to raise every alarm", lambda: all(logs.events()[name] for name in ALARMS))


def main(arguments: argparse.Namespace, directory: Path) -> int:
    binary = logboom_binary(arguments.binary)
    shell("install_go scripts/loadgen")
    cluster = Cluster(logboom(binary), directory, {})
    admin = Admin(cluster, binary)
    with cluster.running(), ExitStack() as formed:
        admin.wait_until_formed()
        formed.enter_context(command.judging())
        admin.create("idle")
        logs = Logs(cluster)
        with nullcontext() if arguments.no_saturation else saturating(directory):
            start = Counters.read(directory)
            arrived = load(cluster, arguments.workload, 60 * arguments.minutes)
            end = Counters.read(directory)
        events = logs.events()
        print(f"It ran for {end.at - start.at:.0f} s. {end.since(start)}")
        for name, lines in events.items():
            print(f"{name}: {len(lines)}", *lines[:10], sep="\n    ")
        if any(events[name] for name in ALARMS) or not arrived:
            print(f"Failed: {'there was a false alarm' if arrived else 'the load generator met an error'}.")
            return command.FAILED
        raise_a_true_alarm(cluster, admin)
    print("Passed: no false alarm, and a frozen controller then raised all three.")
    return command.PASSED


if __name__ == "__main__":
    flags = command.parser(
        "false-alarms",
        "Runs three nodes with default settings under load, while other processes saturate every core and the disk. "
        "It fails if there is a controller election, a fenced broker or a change of leader.",
        "--minutes 1",
    )
    add = flags.add_argument
    add("--minutes", type=positive, default=10, metavar="N", help="how long to run (%(default)s)")
    add("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="the benchmark's, in turn (all)")
    add("--no-saturation", action="store_true", help="leave it to others to keep the machine busy")
    command.run(flags, main)
