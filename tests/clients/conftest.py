"""A cluster for each test, and its logs on failure."""

import os
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from comparison import Comparison, KafkaTools
from harness.cluster import Cluster, kafka, logboom
from observer import PARTITIONS, Observer
from processes import Background

# Nothing here runs long enough to repay the JVM's optimizing compiler.
os.environ.setdefault("KAFKA_OPTS", "-XX:TieredStopAtLevel=1")


def pytest_addoption(parser):
    parser.addoption("--binary", type=Path, help="the logboom binary to test")
    parser.addoption("--kafka", action="store_true", help="test Apache Kafka instead")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        report.sections += [(str(node.log), node.log_tail()) for node in cluster.nodes]
    return report


@pytest.fixture
def cluster(request, tmp_path_factory):
    options = request.config.option
    if not (options.kafka or options.binary):
        pytest.exit("run this suite with scripts/compat", pytest.ExitCode.USAGE_ERROR)
    system = kafka(heap="512M") if options.kafka else logboom(options.binary)
    properties = {"num.partitions": PARTITIONS, "group.initial.rebalance.delay.ms": 0, "log.cleaner.backoff.ms": 200}
    cluster = Cluster(system, tmp_path_factory.mktemp("cluster"), properties)
    failures = request.session.testsfailed
    with cluster.running():
        yield cluster
    if request.session.testsfailed == failures:
        shutil.rmtree(cluster.directory)


@pytest.fixture(autouse=True)
def observer(cluster):
    """Also makes each test start with three brokers, and fail if one has died."""
    observer = Observer(cluster)
    observer.wait_for_brokers()
    yield observer
    cluster.check()


@pytest.fixture
def name(request):
    """A name for this test's topic and group."""
    return re.sub(r"\W+", "-", request.node.name).strip("-").replace("_", "-")


@pytest.fixture
def background(tmp_path):
    """Starts programs that are killed when the test ends."""
    started = []

    def start(*command):
        started.append(Background(command, tmp_path / f"output-{len(started)}"))
        return started[-1]

    yield start
    for program in started:
        program.kill()


@pytest.fixture(scope="session")
def binary(request):
    """The logboom binary."""
    return request.config.option.binary or pytest.skip("this tests Logboom's own tools")


@pytest.fixture(scope="session")
def kafka_tools():
    with closing(KafkaTools()) as tools:
        yield tools


@pytest.fixture(scope="session")
def compared():
    """Every command line that has been compared so far, and whether it printed something, in the same order."""
    return {}


@pytest.fixture
def compare(binary, kafka_tools, cluster, compared):
    return Comparison(binary, kafka_tools, cluster, compared)
