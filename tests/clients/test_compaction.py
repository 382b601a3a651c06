"""Every client reads a compacted log to its end, over thinned batches and runs that are gone."""

import struct

import pytest
from confluent_kafka import Producer

from harness.wait import PATIENCE_SECONDS, wait_for
from observer import PARTITIONS
from test_clients import CLIENTS, Client

# One batch each, from a producer of its own. The first three lose everything, and the next two their middle or end.
BATCHES = ["a b c", "a b c", "a", "d a e", "f b c", "a b", "c"]
SURVIVORS = [(7, "d"), (9, "e"), (10, "f"), (13, "a"), (14, "b"), (15, "c")]
END = 16


@pytest.mark.parametrize("library", CLIENTS)
def test_client_reads_a_compacted_log(library, cluster, observer, background, name):
    observer.create(name, **{"cleanup.policy": "compact", "max.compaction.lag.ms": "1"})
    for number, keys in enumerate(BATCHES):
        settings = {"enable.idempotence": True, "linger.ms": 5000, "compression.type": ["none", "gzip"][number % 2]}
        producer = Producer({**observer.config, **settings})
        # Once it knows the leaders, it puts all that a partition is given into one batch.
        producer.list_topics(name, PATIENCE_SECONDS)
        for key in keys.split():
            for partition in range(PARTITIONS):
                producer.produce(name, "value." * 30, key, partition, headers={"batch": str(number)})
        assert producer.flush(PATIENCE_SECONDS) == 0

    def is_compacted():
        replicas = [folder for node in cluster.nodes for folder in node.data.glob(f"{name}-*")]
        return [count_and_end(folder) for folder in replicas] == [(len(SURVIVORS), END)] * 3 * PARTITIONS

    wait_for("every replica to be compacted", is_compacted)

    client = Client(CLIENTS[library][0], cluster.bootstrap, name, background)
    member = client.join()
    expected = [(partition, offset, key) for partition in range(PARTITIONS) for offset, key in SURVIVORS]
    wait_for("the client to read everything", lambda: len(client.deliveries()) >= len(expected))
    member.stop()
    assert sorted((it.partition, it.offset, it.record.key) for it in client.deliveries()) == expected


def count_and_end(folder):
    """How many records a replica's segments hold, and where they end."""
    # The base offset, the length of all that follows it, the last offset's delta, and the record count.
    header = struct.Struct(">qi11xi30xi")
    try:
        log = b"".join(path.read_bytes() for path in sorted(folder.glob("*.log")))
    except FileNotFoundError:
        return None
    count = end = position = 0
    while position + header.size <= len(log):
        base, length, last_delta, records = header.unpack_from(log, position)
        count, end, position = count + records, base + last_delta + 1, position + 12 + length
    return count, end
