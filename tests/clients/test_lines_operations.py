"""The tools for transactions, records, elections, disks, groups and features print what Kafka's do."""

import json
from contextlib import closing

from confluent_kafka import Producer, TopicPartition

from comparison import TWINS
from harness.wait import PATIENCE_SECONDS, wait_for
from observer import PARTITIONS


def test_partitions_and_features(compare, observer, name, tmp_path):
    observer.create(name)
    observer.write(name, [b"record"] * 3 * PARTITIONS)
    file = tmp_path / "partitions.json"
    for offset, printed in [(2, "low_watermark: 2"), (99, "OffsetOutOfRange")]:
        file.write_text(json.dumps({"partitions": [{"topic": name, "partition": 1, "offset": offset}]}))
        assert printed in compare(f"delete-records --offset-json-file {file}")
    compare(f"leader-election --election-type preferred --path-to-json-file {file}")
    compare(f"leader-election --election-type unclean --topic {name} --partition 9", status=1)
    compare(f"log-dirs --describe --topic-list {name} --broker-list 1,2", mask=rf"(?<={name}-)\d|(?<=size\":)\d+")

    compare("features describe")
    compare("features downgrade --feature transaction.version=1 --dry-run")
    compare("features upgrade --feature group.version=9", status=1)
    compare("features version-mapping")
    compare("features version-mapping --release-version 3.9")
    compare("features feature-dependencies --feature eligible.leader.replicas.version=1 --feature metadata.version=9")


def test_transactions(compare, observer, name):
    observer.create(name)
    producer = Producer({**observer.config, "transactional.id": name})
    producer.init_transactions(PATIENCE_SECONDS)
    producer.begin_transaction()
    producer.produce(name, b"record", partition=0)
    assert producer.flush(PATIENCE_SECONDS) == 0

    assert "Ongoing" in compare("transactions list")
    # The duration follows the time of the start.
    assert f"{name}-0" in compare(f"transactions describe --transactional-id {name}", mask=r"(?<=\d{13})\s+\d+")
    compare("transactions describe --transactional-id missing", status=1)
    compare(f"transactions describe-producers --topic {name} --partition 0")
    compare("transactions find-hanging --broker-id 1 --max-transaction-timeout 0")
    compare(f"transactions forceTerminateTransaction --transactionalId {name}")
    assert "None" in compare(f"transactions describe-producers --topic {name} --partition 0")


def test_groups(compare, observer, name):
    def settled():
        member.poll(0.05)
        return len(member.assignment()) == PARTITIONS and "Stable" in compare.ours(state).stdout.decode()

    observer.create(name)
    for twin in TWINS:
        # This waits for the group's coordinator.
        observer.committed(name, twin)
        with closing(observer.consumer(twin)) as consumer:
            consumer.commit(offsets=[TopicPartition(name, n, 0) for n in range(PARTITIONS)], asynchronous=False)
    compare(f"consumer-groups --delete-offsets --group TWIN --topic {name}:1,2 --topic missing")
    assert [[offset >= 0 for offset in observer.committed(name, twin)] for twin in TWINS] == [[1, 0, 0, 1]] * 2

    state = "consumer-groups --describe --group newer --state --verbose"
    with closing(observer.consumer("newer", **{"group.protocol": "consumer"})) as member:
        member.subscribe([name])
        wait_for("the member to have the partitions", settled)
        assert "uniform" in compare(state)
        compare("consumer-groups --describe --group newer --members --verbose")
        assert "newer" in compare("consumer-groups --list --type consumer")
        assert "GroupSubscribedToTopic" in compare(f"consumer-groups --delete-offsets --group newer --topic {name}")
        compare("groups --list --consumer", unordered=True)
        compare("configs --alter --group newer --add-config consumer.session.timeout.ms=50000")
        wait_for("the config to show", lambda: b"50000" in compare.ours("configs --describe --group newer").stdout)
        compare("configs --describe --group newer")
