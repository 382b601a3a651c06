"""One scenario, played by every client through its program in programs/."""

import struct
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import GO_PROGRAMS
from harness.wait import wait_for
from observer import PARTITIONS
from processes import run

PROGRAMS = Path(__file__).parent / "programs"
# In the order of their ids in a batch's attributes.
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
CLIENTS = {
    "console": ([PROGRAMS / "console"], CODECS),
    "kcat": ([PROGRAMS / "kcat"], CODECS),
    "confluent-kafka": ([sys.executable, PROGRAMS / "with_confluent_kafka.py"], CODECS),
    "kafka-python": ([sys.executable, PROGRAMS / "with_kafka_python.py"], CODECS),
    "franz-go": ([GO_PROGRAMS / "franz-go"], CODECS),
    "sarama": ([GO_PROGRAMS / "sarama"], CODECS),
    "kafkajs": (["node", PROGRAMS / "with_kafkajs.js"], ["none", "gzip"]),
}
# Enough for every client's partitioner to reach every partition.
RECORDS_PER_WRITE = 100


class Record(NamedTuple):
    headers: str
    key: str
    value: str


class Delivery(NamedTuple):
    partition: int
    offset: int
    record: Record


class Client:
    """One client at work on one topic, in a group of the same name."""

    def __init__(self, program, bootstrap, topic, background):
        self._command = lambda verb, argument: (*program, verb, bootstrap, topic, argument)
        self._topic = topic
        self._background = background
        self._members = []
        self.written = []

    def create(self):
        run(*self._command("create", PARTITIONS))

    def write(self, codec="none"):
        """Writes new records, one in ten with a null value, and returns them."""
        numbers = range(len(self.written), len(self.written) + RECORDS_PER_WRITE)
        # Values repeat themselves, because some clients send a batch plain if compression does not shrink it.
        pairs = [(f"key-{n}", f"value-{n}." * 30 if n % 10 else "") for n in numbers]
        run(*self._command("produce", codec), stdin="".join(f"{key}\t{value}\n" for key, value in pairs))
        records = [Record(f"codec={codec}", key, value or "NULL") for key, value in pairs]
        self.written += records
        return set(records)

    def join(self):
        self._members.append(self._background(*self._command("consume", self._topic)))
        return self._members[-1]

    def deliveries(self):
        return [delivery for member in self._members for delivery in deliveries_to(member)]

    def wait_until_read(self):
        wait_for("the group to read everything", lambda: len(self.deliveries()) >= len(self.written))
        assert sorted(delivery.record for delivery in self.deliveries()) == sorted(self.written)


def deliveries_to(member):
    whole_lines = member.output().split("\n")[:-1]
    rows = (line.split("\t") for line in whole_lines)
    return [Delivery(int(partition), int(offset), Record(*record)) for partition, offset, *record in rows]


def partitions_read(member, records):
    return {delivery.partition for delivery in deliveries_to(member) if delivery.record in records}


def stored_codecs(node, topic):
    """The codecs named by the batch headers in a node's segments."""
    # The base offset, the length of all that follows it, the leader epoch, magic byte and CRC, and the attributes.
    header = struct.Struct(">8xi9xh")
    codecs = set()
    for segment in node.data.glob(f"{topic}-*/*.log"):
        data, position = segment.read_bytes(), 0
        while position + header.size <= len(data):
            length, attributes = header.unpack_from(data, position)
            codecs.add(CODECS[attributes & 0b111])
            position += 12 + length
    return codecs


@pytest.mark.parametrize("library", CLIENTS)
def test_client(library, cluster, observer, background, name):
    program, codecs = CLIENTS[library]
    client = Client(program, cluster.bootstrap, name, background)
    client.create()
    observer.wait_for_full_isr(name)
    for codec in codecs:
        client.write(codec)

    first = client.join()
    client.wait_until_read()

    # A second member takes over half of the partitions.
    second = client.join()
    observer.wait_for_members(name, 2)
    shared = client.write()
    client.wait_until_read()
    assert len(partitions_read(first, shared)) == len(partitions_read(second, shared)) == PARTITIONS // 2

    # The first leaves, and the second carries on from its commits.
    first.stop()
    observer.wait_for_members(name, 1)
    client.write()
    client.wait_until_read()
    second.stop()
    observer.wait_for_members(name, 0)
    partitions = [delivery.partition for delivery in client.deliveries()]
    assert observer.committed(name) == [partitions.count(partition) for partition in range(PARTITIONS)]

    # A new member reads only what was written while the group was empty.
    missed = client.write()
    third = client.join()
    client.wait_until_read()
    third.stop()
    assert sorted(delivery.record for delivery in deliveries_to(third)) == sorted(missed)

    # Each partition holds its records at consecutive offsets, in the order of writing.
    stored = sorted(client.deliveries())
    for partition in range(PARTITIONS):
        log = [delivery for delivery in stored if delivery.partition == partition]
        assert [delivery.offset for delivery in log] == list(range(len(log)))
        records = [delivery.record for delivery in log]
        assert records == sorted(records, key=client.written.index)

    # Small batches may wait in the journal until the node stops.
    node = cluster.nodes[0]
    node.stop()
    assert stored_codecs(node, name) == set(codecs)
