"""Runs the Rust client's own tests against Apache Kafka. `cargo test` runs them against Logboom."""

import os
import subprocess
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from harness import ROOT
from harness.cluster import Node, free_ports, kafka
from harness.wait import wait_for


@pytest.fixture
def cluster(tmp_path):
    """One Kafka node, in place of the three that other tests get."""
    ports = free_ports()
    clients, peers = (f"127.0.0.1:{next(ports)}" for _ in range(2))
    properties = {
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://{clients},CONTROLLER://{peers}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{peers}",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "log.cleaner.dedupe.buffer.size": 8 << 20,
    }
    node = Node(kafka(heap="512M"), 1, tmp_path, properties)
    node.start()
    yield SimpleNamespace(nodes=[node], bootstrap=clients)
    node.kill()


@pytest.fixture(autouse=True)
def observer(cluster):
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap, "reconnect.backoff.max.ms": 200, "log_level": 2})

    def is_serving():
        cluster.nodes[0].check()
        try:
            return admin.list_topics(timeout=1).brokers
        except KafkaException:
            return None

    wait_for("Kafka to start", is_serving)


def test_the_client_against_kafka(cluster):
    command = ["cargo", "test", "--test", "client", "--", "--skip", "outages"]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "LOGBOOM_TEST_BOOTSTRAP": cluster.bootstrap}, check=True)
