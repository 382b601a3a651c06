"""What the scripts ask of a cluster of either system, beside the load."""

import itertools
import re
import subprocess
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from harness.cluster import NODE_IDS, Cluster
from harness.wait import PATIENCE_SECONDS, wait_for

# Each partition's replicas, leader first. With every order, each node leads and each is next in line to each other.
REPLICAS = list(itertools.permutations(NODE_IDS))
PARTITIONS = range(len(REPLICAS))


class Admin:
    def __init__(self, cluster: Cluster, logboom: Path) -> None:
        self._cluster = cluster
        self._logboom = logboom
        # Dead nodes are expected here: redial soon, and do not log each refusal.
        self.config = {"bootstrap.servers": cluster.bootstrap, "reconnect.backoff.max.ms": "200", "log_level": "1"}

    def wait_until_formed(self) -> None:
        client = AdminClient(dict(self.config))
        wait_for("three brokers", lambda: self._count_brokers(client) == len(NODE_IDS))

    def create(self, topic: str) -> None:
        """Returns once each partition is in sync, under the leader that `REPLICAS` gives it."""
        self.wait_until_formed()
        client = AdminClient(dict(self.config))
        new = NewTopic(topic, len(PARTITIONS), replica_assignment=[list(replicas) for replicas in REPLICAS])
        client.create_topics([new])[topic].result(PATIENCE_SECONDS)
        wait_for(f"the leaders of {topic}", lambda: self.leaders_in_sync(topic) == [first for first, *_ in REPLICAS])

    def delete(self, topic: str) -> None:
        client = AdminClient(dict(self.config))
        client.delete_topics([topic])[topic].result(PATIENCE_SECONDS)

    def leaders_in_sync(self, topic: str) -> list[int] | None:
        """Each partition's leader, if all the brokers name the same ones, and say that all replicas are in sync."""
        self._cluster.check()
        first, *others = (self._view(address, topic) for address in self._cluster.bootstrap.split(","))
        return first if all(other == first for other in others) else None

    def controller(self) -> int:
        """The active controller. Metadata names any broker as that, so this asks the quorum."""
        command = [self._logboom, "metadata-quorum", f"--bootstrap-server={self._cluster.bootstrap}", "describe"]
        status = subprocess.check_output([*map(str, command), "--status"], text=True, timeout=PATIENCE_SECONDS)
        [leader] = re.findall(r"^LeaderId: +(\d+)", status, re.MULTILINE)
        return int(leader)

    def _view(self, address: str, topic: str) -> list[int] | None:
        # A new client's first question goes to the broker that it was given.
        client = AdminClient({**self.config, "bootstrap.servers": address, "allow.auto.create.topics": False})
        try:
            found = client.list_topics(topic, timeout=1).topics[topic].partitions
        except KafkaException:
            return None
        whole = [p.leader for _, p in sorted(found.items()) if p.leader >= 0 and len(p.isrs) == len(NODE_IDS)]
        return whole if len(whole) == len(PARTITIONS) else None

    def _count_brokers(self, client: AdminClient) -> int:
        self._cluster.check()
        try:
            return len(client.list_topics(timeout=1).brokers)
        except KafkaException:
            return 0
