"""Logboom's consumer shares a group with Java's, under each assignor and with each side as the leader."""

import json
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from harness import KAFKA, TIED_TO_US
from harness.wait import wait_for
from kafka import KafkaAdminClient
from observer import PARTITIONS

ASSIGNORS = ("Range", "RoundRobin", "Sticky", "CooperativeSticky")
TOPICS = ("x", "y", "z")
OTHER = {"java": "rust", "rust": "java"}
GROUPS = {f"{assignor}-{leader}": (assignor, leader) for assignor in ASSIGNORS for leader in OTHER}


class Members:
    """Starts consumers of both kinds, and collects what they read."""

    def __init__(self, cluster, binary, background, output):
        self._cluster, self._binary, self._background, self._output = cluster, binary, background, output
        self._ours = []
        command = [*TIED_TO_US, KAFKA, "java", Path(__file__).parent / "programs/Members.java"]
        with output.open("w") as file:
            self._jvm = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, text=True)

    def start(self, side, group, turn):
        settings = [
            f"bootstrap.servers={self._cluster.bootstrap}",
            f"group.id={group}",
            f"client.id={turn}-{side}",
            f"partition.assignment.strategy=org.apache.kafka.clients.consumer.{GROUPS[group][0]}Assignor",
            "auto.offset.reset=earliest",
            "heartbeat.interval.ms=300",
        ]
        if side == "java":
            print(",".join(TOPICS), *settings, file=self._jvm.stdin, flush=True)
        else:
            flags = [f"--command-property={setting}" for setting in settings]
            self._ours.append((group, self._background(self._binary, "console-consumer", "--include=[xyz]", *flags)))

    def read(self):
        ours = [f"{group} {value}" for group, program in self._ours for value in program.output().split()]
        return sorted(ours + [line.rsplit(" ", 1)[0] for line in self._output.read_text().splitlines()])

    def close(self):
        self._jvm.kill()
        self._jvm.communicate()


@pytest.fixture
def members(cluster, binary, background, tmp_path):
    with closing(Members(cluster, binary, background, tmp_path / "java")) as members:
        yield members


def shares_of(admin, count):
    """Each group's shares, in the order in which its members joined, once it has `count` that own everything."""
    shares = {}
    for group, found in admin.describe_groups(list(GROUPS)).items():
        if found["group_state"] != "Stable" or len(found["members"]) != count:
            return None
        joined = sorted(found["members"], key=lambda member: member["client_id"])
        topics = [member["member_assignment"]["assigned_partitions"] for member in joined]
        shares[group] = [{(each["topic"], n) for each in share for n in each["partitions"]} for share in topics]
        if len(set().union(*shares[group])) < len(TOPICS) * PARTITIONS:
            return None
    return shares


def test_mixed_groups(cluster, observer, members, compare):
    for topic in TOPICS:
        observer.create(topic)
    history, written = [], []
    with closing(KafkaAdminClient(bootstrap_servers=cluster.bootstrap.split(","))) as admin:
        # The first to join leads. The third comes when the leader must read another kind's memory of its share.
        for turn in (1, 2, 3):
            for group, (_, leader) in GROUPS.items():
                members.start(leader if turn == 1 else OTHER[leader], group, turn)
            history.append(wait_for(f"every group to settle with {turn}", lambda turn=turn: shares_of(admin, turn)))
            for topic in TOPICS:
                values = [f"{topic}{turn}{n}" for n in range(PARTITIONS)]
                observer.write(topic, values)
                written += values
            expected = sorted(f"{group} {value}" for group in GROUPS for value in written)
            wait_for("every group to read everything", lambda expected=expected: set(members.read()) >= set(expected))
    assert members.read() == expected

    _, two, three = history
    for group, (assignor, leader) in GROUPS.items():
        assert sum(map(len, three[group])) == len(TOPICS) * PARTITIONS
        if "Sticky" in assignor:
            assert [len(share) for share in three[group]] == [4, 4, 4]
            assert all(after < before for before, after in zip(two[group], three[group], strict=False)), group
        else:
            assert three[group] == three[f"{assignor}-{OTHER[leader]}"]

    line = "console-consumer --topic __consumer_offsets --from-beginning --timeout-ms 2000 --output json"
    printed = compare.ours(f"{line} --formatter GroupMetadataMessageFormatter").stdout.splitlines()
    leaders = {entry["key"]["data"]["group"]: entry["value"]["data"]["leader"] for entry in map(json.loads, printed)}
    assert all(leaders[group].startswith(f"1-{leader}") for group, (_, leader) in GROUPS.items()), leaders
