"""What groups offer beyond the scenario in test_clients.py."""

import json
from contextlib import closing

import pytest

from harness import KAFKA
from harness.wait import wait_for
from observer import PARTITIONS


class StaticMember:
    """A consumer with a fixed instance id, which counts the assignments that it is given."""

    def __init__(self, observer, name, instance):
        self.instance = instance
        self.assignments = []
        self.consumer = observer.consumer(name, **{"group.instance.id": instance, "heartbeat.interval.ms": 300})
        self.consumer.subscribe([name], on_assign=self._assigned)

    def _assigned(self, _consumer, partitions):
        self.assignments.append(sorted(entry.partition for entry in partitions))

    def owns_half(self):
        self.consumer.poll(0)
        return len(self.consumer.assignment()) == PARTITIONS // 2

    def close(self):
        self.consumer.close()


def wait_for_halves(*members):
    wait_for("each member to own half", lambda: [member.owns_half() for member in members] == [True, True])


def test_a_static_member_restarts_without_a_rebalance(observer, name):
    observer.create(name)
    members = [StaticMember(observer, name, instance) for instance in ("a", "b")]
    wait_for_halves(*members)

    # Both restart in turn, since one of them leads the group and takes another path through the coordinator.
    for _ in range(2):
        leaving, staying = members
        before = list(staying.assignments)
        leaving.close()
        returning = StaticMember(observer, name, leaving.instance)
        wait_for_halves(staying, returning)
        assert returning.assignments == leaving.assignments[-1:]
        assert staying.assignments == before
        members = [staying, returning]

    for member in members:
        member.close()


@pytest.fixture
def committed_group(observer, name):
    """A group whose one member, still present, has read and committed three records of each partition."""
    observer.create(name)
    observer.write(name, [b"record"] * 3 * PARTITIONS)
    with closing(StaticMember(observer, name, "reader")) as member:
        read = []
        wait_for("every record", lambda: read.extend(member.consumer.consume(100, 0.1)) or len(read) == 3 * PARTITIONS)
        member.consumer.commit(asynchronous=False)
        yield name


@pytest.fixture
def offsets_topic(cluster, background):
    """Follows `__consumer_offsets` through a formatter, and gives the key and value of each record so far."""

    def follow(formatter):
        reader = background(
            *(KAFKA, "console-consumer", "--bootstrap-server", cluster.bootstrap, "--topic", "__consumer_offsets"),
            *("--from-beginning", "--formatter", f"org.apache.kafka.tools.consumer.{formatter}"),
        )
        return lambda: [(r["key"]["data"], r["value"]["data"]) for r in json_values(reader.output()) if r["value"]]

    return follow


def json_values(text):
    """The formatters print one JSON value after another. The last may be incomplete."""
    while True:
        try:
            value, end = json.JSONDecoder().raw_decode(text := text.lstrip())
        except json.JSONDecodeError:
            return
        yield value
        text = text[end:]


def test_the_offsets_formatter_reads_commits(committed_group, offsets_topic):
    records = offsets_topic("OffsetsMessageFormatter")

    def offsets():
        ours = ((key, value) for key, value in records() if key["group"] == committed_group)
        return {(key["topic"], key["partition"]): value["offset"] for key, value in ours}

    expected = {(committed_group, partition): 3 for partition in range(PARTITIONS)}
    wait_for(f"the commits {expected}", lambda: offsets() == expected)


def test_the_group_formatter_reads_generations(committed_group, offsets_topic):
    records = offsets_topic("GroupMetadataMessageFormatter")

    def generations():
        return [value for key, value in records() if key["group"] == committed_group and value["members"]]

    generation = wait_for("the group's record", generations)[-1]
    [member] = generation["members"]
    assert (generation["protocolType"], generation["protocol"]) == ("consumer", "range")
    assert generation["leader"] == member["memberId"]
    assert (member["groupInstanceId"], member["clientId"]) == ("reader", "rdkafka")
