"""scripts/pauses: the longest pause in acks=all writes under each fault. The method is in docs/benchmark.md."""

import argparse
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from benchmark import machine
from benchmark.plan import KAFKA, LOGBOOM
from faults import command
from faults.admin import REPLICAS, Admin
from faults.network import CLIENT, Network, between
from faults.probe import probing
from harness.cluster import NODE_IDS, Cluster, kafka, logboom
from harness.tools import logboom_binary, positive, shell
from harness.wait import wait_for

FAULTS = ("kill", "freeze", "isolate", "split", "link")
# A fault lasts at least this long, which outlasts Logboom's timers, and then until writes have flowed for a while.
SHORTEST_FAULT_SECONDS = 5
FLOW_SECONDS = 0.5


@dataclass(frozen=True)
class Row:
    fault: str
    leader_is_controller: bool
    # Logboom's pause must be shorter, in seconds.
    target: float


def pair(fault: str, target: float, controllers_target: float | None = None) -> tuple[Row, Row]:
    return Row(fault, False, target), Row(fault, True, controllers_target or target)


# Each pair is indexed by whether the partition's leader is the controller.
NODE_ROWS = {
    "kill": pair("The leader is killed", 0.5, 1),
    "freeze": pair("The leader freezes", 2),
    "isolate": pair("The leader is cut off from everything", 2),
    "split": pair("The leader is cut off from its peers", 2),
}
TO_FOLLOWER = pair("The link from the leader to a follower fails", 4)
TO_CONTROLLER = Row("The link from the leader to the controller fails", False, 4)
BETWEEN_FOLLOWERS = pair("The link between the followers fails", 4)
ROWS = (*itertools.chain(*NODE_ROWS.values()), *TO_FOLLOWER, TO_CONTROLLER, *BETWEEN_FOLLOWERS)


class Trials:
    """Faults against one cluster, each on a new topic and under a new client."""

    def __init__(self, name: str, cluster: Cluster, network: Network, admin: Admin) -> None:
        self._name, self._cluster, self._network, self._admin = name, cluster, network, admin
        self._numbers = itertools.count()

    def run(self, fault: str, hits_controller: bool) -> Iterator[tuple[Row, float]]:
        topic = f"trial-{next(self._numbers)}"
        self._admin.create(topic)
        controller = self._admin.controller()
        plain, other = (node for node in NODE_IDS if node != controller)
        victim = controller if hits_controller else plain
        inflict: dict[str, Callable[[], None]] = {
            "kill": self._cluster.node(victim).kill,
            "freeze": self._cluster.node(victim).freeze,
            "isolate": lambda: self._network.drop(between([victim], [*NODE_IDS, CLIENT])),
            "split": lambda: self._network.drop(between([victim], NODE_IDS)),
            "link": lambda: self._network.drop(between([victim], [other])),
        }
        pauses = self._pauses(topic, inflict[fault])
        self._admin.delete(topic)

        what = f"{fault} {victim}" + (f" to {other}" if fault == "link" else "")
        figures = ", ".join(f"{pause:.2f}" for pause in pauses)
        command.say(f"{self._name}: {what}, under controller {controller}: the partitions paused for {figures} s")
        for (leader, *_), pause in zip(REPLICAS, pauses, strict=True):
            row = (
                link_row(leader, {victim, other}, controller) if fault == "link" else NODE_ROWS[fault][hits_controller]
            )
            yield row, pause

    def _pauses(self, topic: str, inflict: Callable[[], None]) -> list[float]:
        """Each partition's longest, from the fault until the cluster is whole again."""
        with probing(self._cluster, topic) as probe:
            wait_for("writes to begin", lambda: probe.has_flowed(FLOW_SECONDS))
            began = time.monotonic()
            inflict()
            time.sleep(SHORTEST_FAULT_SECONDS)
            wait_for("writes to resume", lambda: probe.has_flowed(FLOW_SECONDS))
            self._network.drop([])
            self._cluster.revive()
            wait_for("recovery", lambda: self._admin.leaders_in_sync(topic) and probe.has_flowed(FLOW_SECONDS))
            return probe.longest_pauses(since=began)


def link_row(leader: int, link: set[int], controller: int) -> Row:
    """One failed link is a different fault to each partition, depending on who leads it."""
    if leader not in link:
        return BETWEEN_FOLLOWERS[leader == controller]
    return TO_CONTROLLER if link - {leader} == {controller} else TO_FOLLOWER[leader == controller]


def table(worst: Mapping[str, Mapping[Row, float]]) -> str:
    lines = [("Fault", "The leader is", *(f"{name}, s" for name in worst), "Target")]
    lines.append(("---", "---", *("--:" for _ in worst), "---"))
    for row in ROWS:
        if all(row in pauses for pauses in worst.values()):
            met = LOGBOOM in worst and worst[LOGBOOM][row] < row.target
            verdict = f"under {row.target:g} s: {'met' if met else '**missed**'}" if LOGBOOM in worst else ""
            role = "the controller" if row.leader_is_controller else "a plain node"
            lines.append((row.fault, role, *(f"{pauses[row]:.2f}" for pauses in worst.values()), verdict))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(arguments: argparse.Namespace, directory: Path) -> int:
    binary = logboom_binary(arguments.binary)
    shell("install_go scripts/loadgen")
    contenders = {}
    if arguments.system != "logboom":
        shell("install_kafka")
        contenders[KAFKA] = (kafka(heap="1G"), arguments.kafka_repeats)
    if arguments.system != "kafka":
        contenders[LOGBOOM] = (logboom(binary), arguments.repeats)

    network = Network()
    worst: dict[str, dict[Row, float]] = {name: defaultdict(float) for name in contenders}
    for name, (system, repeats) in contenders.items():
        (directory / name).mkdir()
        cluster = Cluster(system, directory / name, {}, network.hosts)
        admin = Admin(cluster, binary)
        trials = Trials(name, cluster, network, admin)
        with cluster.running():
            admin.wait_until_formed()
            # Kafka is only measured: if it fails, there is nothing to compare with.
            with command.judging() if name == LOGBOOM else nullcontext():
                for _, fault, hits_controller in itertools.product(range(repeats), arguments.fault, (False, True)):
                    for row, pause in trials.run(fault, hits_controller):
                        worst[name][row] = max(worst[name][row], pause)

    counts = " and ".join(f"{repeats} for {name}" for name, (_, repeats) in contenders.items())
    print(f"{table(worst)}\n\n{machine.describe()}. Each figure is the worst of its trials: {counts}.")
    missed = any(pause >= row.target for row, pause in worst.get(LOGBOOM, {}).items())
    return command.FAILED if missed else command.PASSED


if __name__ == "__main__":
    flags = command.parser(
        "pauses",
        "Measures the longest pause in acks=all writes when a node or a link fails, for Logboom beside Apache Kafka. "
        "Progress goes to standard error, the table to output. It fails if Logboom misses a target.",
        "--system logboom --fault freeze link",
    )
    add = flags.add_argument
    add("--system", choices=["kafka", "logboom"], help="measure only this one")
    add("--fault", nargs="+", choices=FAULTS, default=FAULTS, help="default: all")
    add("--repeats", type=positive, default=3, metavar="N", help="trials of each fault on Logboom (%(default)s)")
    add("--kafka-repeats", type=positive, default=1, metavar="N", help="and on Kafka, which is slow (%(default)s)")
    command.run(flags, main)
