"""`consumer-groups` prints what Kafka's tool prints, and moves offsets where it does."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition

from comparison import OUR_TWIN, TWINS
from harness.wait import PATIENCE_SECONDS, wait_for
from observer import PARTITIONS

RECORDS = 10
# 2020-01-01T00:00:00Z. Each record is stamped a second after the one before.
FIRST_STAMP = 1_577_836_800_000


@pytest.fixture
def topic(observer, name):
    """`RECORDS` in each partition, and for each twin a group, TOPIC-TWIN, that has read 4 of them."""
    observer.create(name, **{"retention.ms": "-1"})
    producer = Producer(observer.config)
    for n in range(RECORDS):
        for partition in range(PARTITIONS):
            producer.produce(name, b"record", partition=partition, timestamp=FIRST_STAMP + 1000 * n)
    assert producer.flush(PATIENCE_SECONDS) == 0
    for twin in TWINS:
        # This waits for the group's coordinator.
        observer.committed(name, f"{name}-{twin}")
        with closing(observer.consumer(f"{name}-{twin}")) as consumer:
            consumer.commit(offsets=[TopicPartition(name, n, 4) for n in range(PARTITIONS)], asynchronous=False)
    return name


def test_idle(compare, topic):
    group = f"--group {topic}-TWIN"
    assert f"{topic} 3 4 10 6 - - -" in " ".join(compare(f"consumer-groups --describe {group}").split())
    compare(f"consumer-groups --describe {group} --offsets --verbose")
    compare(f"consumer-groups --describe {group} --members")
    compare(f"consumer-groups --describe --group {topic}-{OUR_TWIN} --state")
    compare("consumer-groups --describe --all-groups")
    compare("consumer-groups --describe --group missing")
    compare("consumer-groups --describe", status=1)
    compare(f"consumer-groups --describe {group} --members --state", status=1)

    compare("consumer-groups --list", unordered=True)
    compare("consumer-groups --list --state --type", unordered=True)
    compare("consumer-groups --list --state bored", status=1)

    compare(f"consumer-groups --delete {group} --group missing")
    compare(f"consumer-groups --delete {group}")


def test_busy(compare, observer, topic):
    def settled():
        for member in members:
            member.poll(0.05)
        return sorted(len(member.assignment()) for member in members) == [1, 1, 2]

    common = {"heartbeat.interval.ms": 100, "partition.assignment.strategy": "range"}
    members = [observer.consumer("busy", **common, **{"client.id": f"reader-{n}"}) for n in range(2)]
    members.append(observer.consumer("busy", **common, **{"group.instance.id": "pinned"}))
    for member in members:
        member.subscribe([topic])
    try:
        wait_for("the members to share the partitions", settled)
        members[0].commit(offsets=[TopicPartition(topic, 1, 7)], asynchronous=False)
        assert "reader-1" in compare("consumer-groups --describe --group busy")
        compare("consumer-groups --describe --group busy --members")
        assert f"{topic}:0,1" in compare("consumer-groups --describe --group busy --members --verbose")
        compare("consumer-groups --describe --group busy --state --verbose")
        assert "busy" in compare("consumer-groups --list --state stable --type classic")
        compare("consumer-groups --delete --group busy")

        reset = f"consumer-groups --reset-offsets --group busy --topic {topic} --to-earliest --execute"
        compare(reset)
        refused = compare.ours(f"{reset} --output json")
        assert (refused.returncode, json.loads(refused.stdout)["groups"][0]["offsets"]) == (1, [])
        assert observer.committed(topic, "busy")[1] == 7
    finally:
        for member in members:
            member.close()


def test_reset(compare, observer, topic):
    def reset(flags, expected, partitions=":2", **options):
        compare(f"consumer-groups --reset-offsets --group {topic}-TWIN --topic {topic}{partitions} {flags}", **options)
        for twin in TWINS:
            assert observer.committed(topic, f"{topic}-{twin}")[2] == expected, flags

    reset("--to-earliest", 4)
    reset("--to-latest --dry-run", 4)
    reset("--to-current --execute", 4)
    reset("--shift-by -3 --execute", 1)
    reset("--shift-by 100 --execute", RECORDS)
    reset("--to-earliest --execute", 0)
    reset("--to-offset 6 --execute", 6)
    reset("--to-offset -5 --execute", 0)
    reset("--to-datetime 2020-01-01T00:00:02.500 --execute", 3)
    reset("--to-datetime 2020-01-01T02:00:07.000+02:00 --execute", 7)
    reset("--by-duration P15000D --execute", 0)
    reset("--by-duration PT1H --execute", RECORDS)
    reset("--to-offset 5 --execute", 5, partitions=":0,2", unordered=True)
    reset("--to-latest --execute", RECORDS, partitions="", unordered=True)
    reset("--to-earliest --execute", RECORDS, partitions=":2,9")
    reset("--to-earliest --to-latest --execute", RECORDS, status=1)
    reset("--execute", RECORDS, status=1)

    compare(f"consumer-groups --reset-offsets --group {topic}-TWIN --all-topics --shift-by -1", unordered=True)
    compare(f"consumer-groups --reset-offsets --group {topic}-TWIN --topic missing --to-latest")
    compare(f"consumer-groups --reset-offsets --group {topic}-TWIN --to-latest", status=1)
    compare(f"consumer-groups --reset-offsets --group new-TWIN --topic {topic}:0 --shift-by 1", status=1)
    compare(f"consumer-groups --reset-offsets --group new-TWIN --topic {topic}:0 --to-current --execute")
    compare("consumer-groups --delete --group new-TWIN")


def test_export_and_from_file(compare, observer, topic, tmp_path):
    reset = "consumer-groups --reset-offsets"
    file = tmp_path / "offsets.csv"
    file.write_text(compare(f"{reset} --group {topic}-TWIN --topic {topic}:1 --to-offset 8 --export"))
    compare(f"{reset} --group {topic}-TWIN --from-file {file} --execute")
    assert observer.committed(topic, f"{topic}-{OUR_TWIN}") == [4, 8, 4, 4]

    groups = "--group 'a, \"b\"' --group c"
    file.write_text(compare(f"{reset} {groups} --topic {topic}:3 --to-offset 2 --export", unordered=True))
    compare(f"{reset} --group 'a, \"b\"' --from-file {file} --execute")
    assert observer.committed(topic, 'a, "b"')[3] == 2
    compare(f"{reset} --group other --from-file {file} --execute")

    file.write_text(f"{topic},0,1\n{topic},one,1\n")
    refused = compare.ours(f"{reset} --group {topic}-TWIN --from-file {file} --execute")
    assert (refused.returncode, f"{file}: line 2" in refused.stderr.decode()) == (1, True)
    assert observer.committed(topic, f"{topic}-{OUR_TWIN}") == [4, 8, 4, 4]
