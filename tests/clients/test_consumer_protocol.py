"""Java's and librdkafka's consumers under group.protocol=consumer, and a live group that changes protocols."""

import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import KafkaException

from harness import KAFKA, TIED_TO_US
from harness.wait import wait_for
from observer import PARTITIONS

PROGRAMS = Path(__file__).parent / "programs"
GROUP = "movers"


class Members:
    """One group's members, each named `CLIENT-PROTOCOL`, and all that they have read."""

    def __init__(self, cluster, observer, output):
        self._cluster, self._observer, self._output = cluster, observer, output
        self._librdkafka, self._read, self._written = {}, [], []
        command = [*TIED_TO_US, KAFKA, "java", PROGRAMS / "Members.java"]
        with output.open("w") as file:
            self._jvm = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, text=True)

    def start(self, name, subscription, **settings):
        client, protocol = name.split("-")
        settings |= {"client.id": name, "group.protocol": protocol, "enable.auto.commit": "true"}
        if protocol == "classic":
            settings["heartbeat.interval.ms"] = 300
        if client == "java":
            settings |= {"bootstrap.servers": self._cluster.bootstrap, "group.id": GROUP}
            self._tell(subscription, "auto.offset.reset=earliest", *(f"{key}={it}" for key, it in settings.items()))
        else:
            self._librdkafka[name] = self._observer.consumer(GROUP, **settings)
            self._librdkafka[name].subscribe([subscription])

    def stop(self, name):
        if name in self._librdkafka:
            self._librdkafka.pop(name).close()
        else:
            self._tell("stop", name)

    def share(self, names, *topics):
        """Waits until each of these members, and no other, reads some of a round of records. None is read twice."""

        def everyone_reads():
            first = len(self._written)
            for topic in topics:
                values = [f"{topic}{len(self._written) + n}" for n in range(PARTITIONS)]
                self._observer.write(topic, values)
                self._written += values
            wait_for("every record", lambda: {value for _, value in self._poll()} >= set(self._written))
            return {name for name, value in self._poll() if value in self._written[first:]} == set(names)

        wait_for(f"{names} to share the partitions", everyone_reads)
        assert sorted(value for _, value in self._poll()) == sorted(self._written)

    def _poll(self):
        for name, consumer in self._librdkafka.items():
            for message in consumer.consume(100, 0.05):
                if message.error():
                    raise KafkaException(message.error())
                self._read.append((name, message.value().decode()))
        lines = self._output.read_text().split("\n")[:-1]
        return self._read + [(name, value) for _, value, name in map(str.split, lines)]

    def _tell(self, *words):
        print(*words, file=self._jvm.stdin, flush=True)

    def close(self):
        for consumer in self._librdkafka.values():
            consumer.close()
        self._jvm.kill()
        self._jvm.communicate()


@pytest.fixture
def members(cluster, observer, tmp_path):
    with closing(Members(cluster, observer, tmp_path / "java")) as members:
        yield members


def test_patterns_follow_a_new_topic(observer, members):
    names = ["java-consumer", "rdkafka-consumer"]
    observer.create("in.a")
    for name in names:
        members.start(name, r"^in\..+", **{"group.remote.assignor": "range"})
    members.share(names, "in.a")
    observer.create("in.b")
    members.share(names, "in.b")


def test_a_live_group_moves_between_protocols_and_reads_nothing_twice(cluster, observer, members, background):
    observer.create("t")
    classic, modern = ["java-classic", "rdkafka-classic"], ["java-consumer", "rdkafka-consumer"]
    for name in classic:
        members.start(name, "t")
    members.share(classic, "t")
    for name in modern:
        members.start(name, "t")
    members.share(classic + modern, "t")

    records = background(KAFKA, "java", PROGRAMS / "GroupRecords.java", cluster.bootstrap)
    shown = ["GroupMetadataValue(epoch=", "TargetAssignmentMetadataValue(", "TargetAssignmentMemberValue("]
    shown += ["assignmentEpochs=[", "clientId='java-consumer'", "ClassicProtocol(name='range'"]
    wait_for("Kafka to load the group's records", lambda: all(part in records.output() for part in shown))

    for name in modern:
        members.stop(name)
    members.share(classic, "t")
    wait_for("a classic generation", lambda: "protocolType='consumer'" in records.output().split(shown[0])[-1])
    for name in classic:
        members.stop(name)
    members.start(modern[0], "t")
    members.share(modern[:1], "t")
