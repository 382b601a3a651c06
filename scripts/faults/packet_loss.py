"""scripts/packet-loss: rounds of faults under librdkafka, then the checker's verdict on what it saw."""

import argparse
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from faults import command, schedule
from faults.admin import PARTITIONS, Admin
from faults.clients import Client, Member, Watcher, Writer, read_to_end
from faults.history import TOPIC, Demand, History, Record
from faults.network import Drop, Network
from harness.cluster import Cluster, Node, NodeExited, logboom
from harness.tools import logboom_binary, positive
from harness.wait import PATIENCE_SECONDS, wait_for


class Run:
    def __init__(self, binary: Path, cluster: Cluster, network: Network, history: History) -> None:
        self._binary, self._cluster, self._network, self._history = binary, cluster, network, history
        self._admin = Admin(cluster, binary)
        self._writers = [Writer(f"writer-{n}", self._admin.config, history) for n in (1, 2)]
        self._members = [Member(f"member-{n}", self._admin.config, history) for n in (1, 2)]
        self._watcher = Watcher("watcher", self._admin.config, history)
        self._clients: list[Client] = [*self._writers, *self._members, self._watcher]

    def play(self, seed: int, seconds: int) -> None:
        """Stops the faults early if a node crashes or the cluster does not recover. The history then says so."""
        self._admin.create(TOPIC)
        for client in self._clients:
            client.start()
        rounds, deadline = schedule.rounds(seed), time.monotonic() + seconds
        try:
            while self._recovers() and time.monotonic() < deadline:
                self._inflict(next(rounds))
            self._stop_clients()
            self._is_in_sync()
            self._demand("readable", "a new consumer to read every partition", self._read_through_leaders)
            for node in self._cluster.nodes:
                node.stop()
            self._history.fact("no_crash", True, "every node ran until it was stopped")
        except (NodeExited, subprocess.TimeoutExpired) as error:
            self._history.fact("no_crash", False, str(error))
            self._cluster.kill()
        for node in self._cluster.nodes:
            for partition in PARTITIONS:
                try:
                    self._history.final_read(partition, self._read_files(node, partition), node.id)
                except subprocess.SubprocessError as error:
                    self._history.fact("readable", False, f"{TOPIC}-{partition} on node {node.id}: {error}")

    def _inflict(self, steps: Sequence[schedule.Step]) -> None:
        drops: list[Drop] = []
        for number, step in enumerate(steps):
            if step.replaces:
                drops.clear()
                self._cluster.revive()
            command.say(f"{'' if number == 0 else 'instead, ' if step.replaces else 'also '}{step.fault.text}")
            drops += step.fault.drops
            self._network.drop(drops)
            self._cluster.check()
            for node in step.fault.kills:
                self._cluster.node(node).kill()
            for node in step.fault.freezes:
                self._cluster.node(node).freeze()
            time.sleep(step.seconds)
        self._network.drop([])
        self._cluster.revive()

    def _recovers(self) -> bool:
        healed = self._history.now()

        def succeed(*clients: Client) -> bool:
            """Whether on every partition one of them has succeeded, in a call begun since the healing."""
            self._cluster.check()
            return all(any(client.succeeded[partition] >= healed for client in clients) for partition in PARTITIONS)

        recovered = (
            self._is_in_sync()
            and self._demand("writable", "each writer to write everywhere", lambda: all(map(succeed, self._writers)))
            and self._demand("groups_stable", "the group to commit everywhere", lambda: succeed(*self._members))
            and self._demand("clients_succeed", "offsets to be listed and fetched", lambda: succeed(self._watcher))
        )
        outcome = "every client was served again" if recovered else "gave up"
        command.say(f"    whole: {outcome} after {(self._history.now() - healed) / 1e6:.1f} s")
        return recovered

    def _is_in_sync(self) -> bool:
        return self._demand("in_sync", "every replica to be in sync", lambda: self._admin.leaders_in_sync(TOPIC))

    def _demand(self, about: Demand, what: str, probe: Callable[[], object]) -> bool:
        try:
            wait_for(what, probe)
        except TimeoutError as error:
            self._history.fact(about, False, str(error))
            return False
        self._history.fact(about, True, f"waited for {what}")
        return True

    def _stop_clients(self) -> None:
        for client in self._clients:
            client.stopping.set()
        deadline = time.monotonic() + 2 * PATIENCE_SECONDS
        for client in self._clients:
            client.join(deadline - time.monotonic())
            self._history.fact("clients_succeed", not client.is_alive(), f"waited for {client.name} to close")

    def _read_through_leaders(self) -> bool:
        for partition in PARTITIONS:
            self._history.final_read(partition, read_to_end(self._admin.config, partition))
        return True

    def _read_files(self, node: Node, partition: int) -> list[Record]:
        """Followers serve no reads, so a replica is read from its segments."""
        records = []
        for segment in sorted((node.data / f"{TOPIC}-{partition}").glob("*.log")):
            dump = [str(self._binary), "dump-log", "--print-data-log", "--output=json", f"--files={segment}"]
            lines = map(json.loads, subprocess.check_output(dump, timeout=PATIENCE_SECONDS).splitlines())
            records += [(line["offset"], int(line["payload"])) for line in lines if "payload" in line]
        return records


def main(arguments: argparse.Namespace, directory: Path) -> int:
    binary = logboom_binary(arguments.binary)
    network = Network()
    path = arguments.history or directory / "history.jsonl"
    history = History(path.open("w"))
    command.say(f"seed {arguments.seed}")
    cluster = Cluster(logboom(binary), directory, {}, network.hosts)
    try:
        with cluster.running():
            Run(binary, cluster, network, history).play(arguments.seed, arguments.seconds)
    except SystemExit as stopped:
        if history.has_failed_fact:
            raise command.StoppedAfterFailure(stopped.code) from None
        raise
    finally:
        history.close()
    print(f"Seed {arguments.seed}: the switch dropped {network.dropped():,} packets.\n")
    sys.stdout.flush()
    return subprocess.call([binary, "chaos", "check", path])


if __name__ == "__main__":
    flags = command.parser(
        "packet-loss",
        "Runs three nodes in network namespaces under librdkafka, while it drops packets and kills and freezes nodes. "
        "It ends with the verdict of `logboom chaos check`.",
        "--seconds 1800 --seed 7",
    )
    add = flags.add_argument
    add("--seconds", type=positive, default=60, metavar="N", help="how long new rounds of faults begin (%(default)s)")
    add("--seed", type=int, default=random.randrange(10**6), metavar="N", help="chooses the faults (at random)")
    add("--history", type=Path, metavar="FILE", help="keep the history here, even after a pass")
    command.run(flags, main)
