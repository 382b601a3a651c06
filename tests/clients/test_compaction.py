"""Every client reads a compacted log to its end, over thinned batches and runs that are gone."""

import pytest
from confluent_kafka import Producer

from harness.wait import PATIENCE_SECONDS, wait_for
from observer import PARTITIONS
from test_clients import CLIENTS, Client

# One batch each, from a producer of its own. The first three lose everything, and the next two their middle or end.
BATCHES = ["a b c", "a b c", "a", "d a e", "f b c", "a b", "c"]
SURVIVORS = [(7, "d"), (9, "e"), (10, "f"), (13, "a"), (14, "b"), (15, "c")]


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
        logs = [b"".join(path.read_bytes() for path in folder.glob("*.log")) for folder in folders]
        return len(logs) == 3 * PARTITIONS and all(count_records(log) == len(SURVIVORS) for log in logs)

    folders = wait_for("every replica to be written", lambda: all_replicas(cluster, name))
    wait_for("every replica to be compacted", lambda: unless_swapped(is_compacted))

    client = Client(CLIENTS[library][0], cluster.bootstrap, name, background)
    member = client.join()
    expected = [(partition, offset, key) for partition in range(PARTITIONS) for offset, key in SURVIVORS]
    wait_for("the client to read everything", lambda: len(client.deliveries()) >= len(expected))
    member.stop()
    assert sorted((it.partition, it.offset, it.record.key) for it in client.deliveries()) == expected


def all_replicas(cluster, topic):
    folders = [folder for node in cluster.nodes for folder in node.data.glob(f"{topic}-*")]
    return len(folders) == 3 * PARTITIONS and folders


def unless_swapped(probe):
    try:
        return probe()
    except FileNotFoundError:
        return False


def count_records(log):
    count = position = 0
    while position + 61 <= len(log):
        count += int.from_bytes(log[position + 57 : position + 61])
        position += 12 + int.from_bytes(log[position + 8 : position + 12])
    return count
