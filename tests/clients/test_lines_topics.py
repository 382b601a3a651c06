"""`topics`, `configs`, `get-offsets`, `metadata-quorum` and `broker-api-versions` print what Kafka's tools print."""

import re

from comparison import TWINS
from harness.wait import wait_for
from observer import PARTITIONS

TOPIC_ID = r"(?<=TopicId: )\S+"


def test_an_empty_cluster(compare):
    compare("topics --list --exclude-internal")
    compare("topics --describe --exclude-internal")
    compare("get-offsets --exclude-internal-topics", status=1)


def test_creating_growing_and_deleting(compare, observer):
    def described():
        for twin in TWINS:
            observer.wait_for_full_isr(f"placed-{twin}")
        return compare("topics --describe --topic placed-TWIN", mask=TOPIC_ID)

    assert compare("topics --create --topic plain-TWIN") == f"Created topic plain-{TWINS[1]}.\n"
    compare("topics --create --topic plain-TWIN", status=1)
    compare("topics --create --topic plain-TWIN --if-not-exists")
    compare("topics --create --topic dotted.TWIN --partitions 2 --replication-factor 1")
    configs = "--config retention.ms=1000000 --config segment.bytes=2000000 --config max.message.bytes=3000"
    compare(f"topics --create --topic placed-TWIN --replica-assignment 1:2:3,2:3:1,3:1:2,1:3:2 {configs}")
    assert "Replicas: 3,1,2" in described()

    compare("topics --alter --topic 'plain-TWIN,dotted.TWIN' --partitions 5")
    compare("topics --alter --topic plain-TWIN --partitions 3", status=1)
    compare("topics --alter --topic placed-TWIN --partitions 5 --replica-assignment 1:2:3,2:3:1,3:1:2,1:3:2,3:2:1")
    wait_for("the new partition", lambda: "Replicas: 3,2,1" in compare.ours("topics --describe").stdout.decode())

    compare("topics --delete --topic '(plain|placed|dotted).TWIN'")
    wait_for("the topics to go", lambda: b"twin" not in compare.ours("topics --list").stdout)


def test_refusals(compare):
    compare("topics --create --topic t --partitions 0", status=1)
    compare("topics --create --topic t --replication-factor 40000", status=1)
    compare("topics --create --topic t --replication-factor 4", status=1)
    compare("topics --create --topic t --replica-assignment 1:1", status=1)
    compare("topics --create --topic t --replica-assignment 1:2,3", status=1)
    compare("topics --create --topic 'no spaces'", status=1)
    compare("topics --create --topic t --replica-assignment 1 --partitions 1", status=1)
    compare("topics --describe --topic missing", status=1)
    compare("topics --describe --topic-id AAAAAAAAAAAAAAAAAAAAZA", status=1)
    compare("topics --delete --topic missing", status=1)
    compare("topics --delete --topic missing --if-exists")
    compare("topics --alter --topic missing --partitions 2 --if-exists")
    compare("topics --list --delete --topic t", status=1)
    compare("topics --list --under-replicated-partitions", status=1)
    compare("topics --lits", status=1)


def test_listing_and_describing(compare, observer):
    observer.create("seen-a", **{"retention.ms": "1000000"})
    observer.create("seen-b", **{"min.insync.replicas": "3"})
    assert "seen-a\nseen-b\n" in compare("topics --list")
    compare("topics --list --topic 'seen-[b-z]'")
    compare("topics -list -topic seen-a")
    [topic_id] = re.findall(TOPIC_ID, compare("topics --describe --topic seen-a"))
    compare(f"topics --describe --topic-id {topic_id}")
    compare("topics --describe --topic 'seen-.*'", unordered=True)
    compare("topics --describe --topic seen-a --topics-with-overrides")
    assert compare("topics --describe --topic 'seen-.*' --at-min-isr-partitions").count("seen-b") == PARTITIONS


def test_configs(compare, observer, tmp_path):
    def shows(text, line):
        for twin in TWINS:
            wait_for(text, lambda twin=twin: text in compare.ours(line.replace("TWIN", twin)).stdout.decode())
        assert text in compare(line)

    for twin in TWINS:
        observer.create(f"tuned-{twin}")
    topic = "--entity-type topics --entity-name tuned-TWIN"
    compare(f"configs --alter {topic} --add-config 'retention.ms=5000000, cleanup.policy=[delete,delete]'")
    shows("retention.ms=5000000", f"configs --describe {topic}")
    (file := tmp_path / "topic.properties").write_text("segment.bytes : 2000000\r\n")
    compare(f"configs --alter --topic tuned-TWIN --add-config-file {file} --delete-config retention.ms,cleanup.policy")
    shows("segment.bytes=2000000", "configs --describe --topic tuned-TWIN")
    compare("configs --describe --topic tuned-TWIN --all")
    compare("configs --describe --entity-type topics", unordered=True)
    compare("configs --alter --topic tuned-TWIN --delete-config retention.bytes")

    compare("configs --alter --entity-type brokers --entity-default --add-config log.retention.ms=900000000")
    shows("900000000", "configs --describe --broker-defaults")
    compare("configs --alter --broker 2 --add-config log.retention.bytes=800000000")
    shows("800000000", "configs --describe --entity-type brokers --entity-name 2")
    compare("configs --describe --broker 2 --all")
    compare("configs --describe --entity-type brokers", unordered=True)

    compare("configs --describe --topic missing")
    assert compare.ours("configs --describe --topic missing --all").returncode == 1
    compare("configs --describe --broker 9")
    compare("configs --describe --broker nine", status=1)
    compare("configs --alter --topic missing --add-config retention.ms=1", status=1)
    compare("configs --alter --topic tuned-TWIN --add-config retention.ms=soon", status=1)
    compare("configs --alter --topic tuned-TWIN --add-config cleanup.policy=compact,delete", status=1)
    compare("configs --alter --entity-type topics --add-config retention.ms=1", status=1)


def test_get_offsets(compare, observer):
    observer.create("filled")
    observer.write("filled", [b"record"] * (2 * PARTITIONS + 1))
    compare("topics --create --topic wide-TWIN --partitions 12 --replication-factor 1")
    assert compare("get-offsets --topic filled").split()[:2] == ["filled:0:3", "filled:1:2"]
    compare("get-offsets --topic filled --time earliest --partitions 0,2")
    compare("get-offsets --topic filled --time -2")
    compare("get-offsets --topic filled --time max-timestamp")
    compare("get-offsets --topic filled --time 1000")
    assert compare("get-offsets --topic filled --time 99999999999999") == ""
    compare("get-offsets --topic wide-TWIN")
    compare("get-offsets --topic-partitions 'filled:1-3,wide-.*:10-,:-1' --exclude-internal-topics")
    compare("get-offsets --topic-partitions filled:x", status=1)
    compare("get-offsets --topic filled --time soon", status=1)


def test_the_cluster(compare):
    # The metadata log grows, and the members report in, between one tool's run and the other's.
    compare("metadata-quorum describe --status", mask=r"(?m)(?<=mark:) +\d+$|(?<=Lag:) +\d+$|(?<=Ms:) +-?\d+$")
    compare("metadata-quorum describe --replication", mask=r"(?<=\s)-?\d+(?=\s+(-?\d+\s+)*[A-Z][a-z]+\s*\n)")
    compare("metadata-quorum describe --replication --human-readable", mask=r"(?<=\S{22})\s[\d\s]+ms ago\s+\d+")
    compare("metadata-quorum describe --status --human-readable", status=1)
    assert compare("broker-api-versions", unordered=True).count("Fetch(1): 4 to 18 [usable: 18]") == 3


def test_partitions_that_have_lost_replicas(compare, cluster, observer):
    compare("topics --create --topic frail-TWIN --replica-assignment 1:3,3:2,1:2")
    compare("topics --create --topic lone-TWIN --replica-assignment 3,1")
    cluster.nodes[2].stop()
    for twin in TWINS:
        line = f"topics --describe --topic lone-{twin} --unavailable-partitions"
        wait_for("node 3 to be missed", lambda line=line: compare.ours(line).stdout)
    assert compare("topics --describe --topic frail-TWIN --under-replicated-partitions").count("\n") == 2
    assert compare("topics --describe --topic frail-TWIN --under-min-isr-partitions").count("\n") == 2
    assert "Leader: none" in compare("topics --describe --topic lone-TWIN --unavailable-partitions")
    offsets = compare.ours("get-offsets --topic lone-TWIN")
    assert offsets.stdout.decode() == f"lone-{TWINS[1]}:1:0\n"
    assert f"lone-{TWINS[1]}-0" in offsets.stderr.decode()
    cluster.nodes[2].start()
    observer.wait_for_brokers()
