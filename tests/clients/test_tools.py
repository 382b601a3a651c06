"""Apache Kafka's admin and performance tools. Its console clients are in test_clients.py."""

import csv
import re

from harness import KAFKA
from harness.wait import wait_for
from observer import PARTITIONS
from processes import run, tool


def table(output):
    """The rows of a table that a tool printed, by column name."""
    header, *rows = (line.split() for line in output.splitlines() if line.strip())
    return [dict(zip(header, row, strict=False)) for row in rows]


def test_topics(cluster, name):
    def topics(*arguments):
        return tool(cluster, "topics", "--topic", name, *arguments)

    topics("--create", "--partitions", 2, "--replication-factor", 3, "--config", "retention.ms=86400000")
    assert topics("--list").split() == [name]

    topics("--alter", "--partitions", 5)
    description = topics("--describe")
    assert re.search(r"PartitionCount: 5\s+ReplicationFactor: 3\s+Configs: .*retention.ms=86400000", description)
    partitions = re.findall(r"Partition: (\d)\s+Leader: [123]\s+Replicas: \d,\d,\d\s+Isr: \d,\d,\d", description)
    assert partitions == list("01234")

    topics("--delete")
    assert name not in tool(cluster, "topics", "--list").split()


def test_configs(cluster, observer, name):
    def configs(*arguments):
        return tool(cluster, "configs", "--topic", name, *arguments)

    observer.create(name, **{"retention.ms": "86400000"})
    configs("--alter", "--add-config", "retention.bytes=1000000", "--delete-config", "retention.ms")
    description = configs("--describe")
    assert "retention.bytes=1000000" in description
    assert "retention.ms" not in description
    assert f"num.partitions={PARTITIONS}" in tool(cluster, "configs", "--broker", 1, "--describe", "--all")


def test_get_offsets(cluster, observer, name):
    observer.create(name)
    observer.write(name, [b"record"] * 5 * PARTITIONS)
    one_second_into_1970 = 1000
    for time, offset in [("earliest", 0), ("latest", 5), (one_second_into_1970, 0)]:
        output = tool(cluster, "get-offsets", "--topic", name, "--time", time)
        assert output.split() == [f"{name}:{partition}:{offset}" for partition in range(PARTITIONS)]


def test_consumer_groups(cluster, observer, background, name):
    def groups(*arguments):
        return tool(cluster, "consumer-groups", *arguments)

    def positions():
        rows = table(groups("--describe", "--group", name))
        return [(row["CURRENT-OFFSET"], row["LOG-END-OFFSET"], row["LAG"]) for row in rows if row.get("TOPIC") == name]

    observer.create(name)
    observer.write(name, [b"record"] * 5 * PARTITIONS)
    member = background(
        *(KAFKA, "console-consumer", "--bootstrap-server", cluster.bootstrap, "--topic", name, "--group", name),
        *("--from-beginning", "--command-property", "auto.commit.interval.ms=100"),
    )
    wait_for("the member to commit", lambda: observer.committed(name) == [5] * PARTITIONS)
    assert name in groups("--list").split()
    assert positions() == [("5", "5", "0")] * PARTITIONS
    [row] = table(groups("--describe", "--group", name, "--members"))
    assert (row["CLIENT-ID"], row["#PARTITIONS"]) == ("console-consumer", str(PARTITIONS))
    assert re.search(r"range\s+Stable\s+1", groups("--describe", "--group", name, "--state"))

    member.stop()
    groups("--reset-offsets", "--group", name, "--topic", name, "--shift-by", -2, "--execute")
    assert observer.committed(name) == [3] * PARTITIONS

    assert "was successful" in groups("--delete", "--group", name)
    assert name not in groups("--list").split()


def test_performance_tools(cluster, observer, name):
    observer.create(name)
    load = ("--topic", name, "--num-records", 20_000)
    assert "20000 records sent" in tool(cluster, "producer-perf-test", *load, "--record-size", 200, "--throughput", -1)
    [summary] = csv.DictReader(tool(cluster, "consumer-perf-test", *load).splitlines(), skipinitialspace=True)
    assert summary["data.consumed.in.nMsg"] == "20000"


def test_metadata_quorum_and_cluster(cluster):
    status = tool(cluster, "metadata-quorum", "describe", "--status")
    assert re.search(r"LeaderId:\s+[123]\n", status)
    replicas = table(tool(cluster, "metadata-quorum", "describe", "--replication"))
    assert sorted(row["NodeId"] for row in replicas) == ["1", "2", "3"]
    assert sorted(row["Status"] for row in replicas) == ["Follower", "Follower", "Leader"]

    [cluster_id] = re.findall(r"ClusterId:\s+(\S+)", status)
    assert run(KAFKA, "cluster", "cluster-id", "--bootstrap-server", cluster.bootstrap).split()[-1] == cluster_id
    endpoints = table(run(KAFKA, "cluster", "list-endpoints", "--bootstrap-server", cluster.bootstrap))
    assert {f"{row['HOST']}:{row['PORT']}" for row in endpoints} == set(cluster.bootstrap.split(","))


def test_broker_api_versions(cluster):
    output = tool(cluster, "broker-api-versions")
    for api in ["Produce(0): 0 to 13", "Fetch(1): 4 to 18", "Metadata(3): 0 to 13"]:
        assert output.count(api) == len(cluster.nodes)
