"""console-producer and producer-perf-test beside Kafka's: the same output, and the same records in the same places."""

import random
import signal
import socket
import subprocess
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition

from comparison import KAFKAS_TWIN, OUR_TWIN, TWINS
from harness.wait import PATIENCE_SECONDS, wait_for
from observer import PARTITIONS

FIGURES = r"\d+\.\d+|\d+ ms"


class Topics:
    """Reads what has been written since it last looked."""

    def __init__(self, consumer):
        self._consumer = consumer
        self._positions = {}

    def news(self, topic):
        """Each record as (partition, key, value, headers), by partition."""
        records = []
        for partition in range(PARTITIONS):
            start = self._positions.get((topic, partition), 0)
            _, end = self._consumer.get_watermark_offsets(TopicPartition(topic, partition), PATIENCE_SECONDS)
            self._positions[topic, partition] = end
            if end > start:
                self._consumer.assign([TopicPartition(topic, partition, start)])
                read = self._consumer.consume(end - start, PATIENCE_SECONDS)
                records += [(partition, it.key(), it.value(), it.headers()) for it in read]
        return records

    def news_of_both(self):
        """Kafka's console producer flushes only when its JVM ends, so its last records arrive after their linger."""
        kafkas, ours = [], self.news(OUR_TWIN)
        wait_for("Kafka's records", lambda: kafkas.extend(self.news(KAFKAS_TWIN)) or len(kafkas) >= len(ours))
        return sorted(kafkas, key=lambda record: record[0]), ours

    def same_contents(self):
        """Expects both tools to have written the same, and returns the keys, values and headers."""
        kafkas, ours = (sorted((record[1:] for record in records), key=repr) for records in self.news_of_both())
        assert ours == kafkas
        return ours


@pytest.fixture
def topics(observer):
    for twin in TWINS:
        observer.create(twin)
    with closing(observer.consumer("reader", **{"fetch.wait.max.ms": 10})) as consumer:
        yield Topics(consumer)


def test_console_producer(compare, topics, tmp_path):
    def same(flags, stdin, status=0):
        compare(f"console-producer --topic TWIN {flags}", stdin=stdin, status=status)
        return [value for _, value, _ in topics.same_contents()]

    assert len(same("", "one\r\ntwo\n\nthree\rgrüße\nlast".encode())) == 6
    assert same("--sync --request-required-acks -1 --timeout 1", b"a\nb\n") == [b"a", b"b"]
    assert same("--compression-codec --batch-size 100", b"zipped\n" * 50) == [b"zipped"] * 50
    assert same("--compression-codec zstd --command-property acks=-1", b"z\n") == [b"z"]
    keys = "--reader-property parse.key=true"
    assert same(f"{keys} --reader-property key.separator=::", b"k::v::w\n::\n") == [b"", b"v::w"]
    assert same(keys, b"k\tv\nno key\nk\tnever\n", status=1) == [b"v"]

    reader = tmp_path / "reader.properties"
    reader.write_text("parse.key=true\nparse.headers=true\nignore.error=true\nnull.marker=NULL\n")
    lines = b"a:1,b:x:y,a:NULL,\tk\tv\nNULL\tNULL\tNULL\nbare\tonly a value\nnothing\n"
    assert len(same(f"--reader-config {reader}", lines)) == 4
    assert len(same(f"--reader-config {reader} --reader-property 'headers.separator=[;|]'", b"a:1;b:2|c:3\tk\tv")) == 1
    for wrong in (
        "--compression-codec brotli",
        "--reader-property headers.separator=:",
        "--command-property enable.idempotence=true --request-required-acks 1",
    ):
        assert same(wrong, b"never\n", status=1) == []


def test_each_key_goes_where_java_sends_it(compare, topics):
    chance = random.Random(1)
    keys = ["".join(chance.choices("abcXYZ019-é€😀", k=n % 23)) for n in range(3000)]
    lines = "".join(f"{key}\t{n}\n" for n, key in enumerate(keys)).encode()
    compare("console-producer --topic TWIN --reader-property parse.key=true", stdin=lines)
    kafkas, ours = topics.news_of_both()
    assert ours == kafkas
    assert (len(ours), len({partition for partition, *_ in ours})) == (len(keys), PARTITIONS)


def test_producer_perf_test(compare, topics, tmp_path):
    def same(flags, status=0):
        return compare(f"producer-perf-test --topic TWIN {flags}", status=status, mask=FIGURES)

    assert same("--num-records 500 --record-size 10 --throughput -1").startswith("500 records sent, ")
    assert [{len(value) for _, _, value, _ in topics.news(twin)} for twin in TWINS] == [{10}, {10}]
    same("--num-records 50 --payload-monotonic --throughput 500 --key-distribution range --record-key-range 7")
    assert len(topics.same_contents()) == 50
    same(
        "--num-records 40 --payload-monotonic --throughput -1 --warmup-records 15 --command-property acks=all retries=0"
    )
    assert len(topics.same_contents()) == 40
    payloads = tmp_path / "payloads"
    payloads.write_text("a;b;c;")
    same(f"--num-records 200 --payload-file {payloads} --payload-delimiter ';' --throughput -1")
    assert [{value for _, _, value, _ in topics.news(twin)} for twin in TWINS] == [{b"a", b"b", b"c"}] * 2


def test_older_flags_and_bad_input(compare, topics, observer, binary, cluster, tmp_path):
    def values(topic=OUR_TWIN):
        return sorted(value for _, _, value, _ in topics.news(topic))

    settings = tmp_path / "producer.properties"
    settings.write_text("linger.ms=1\nkey.serializer=org.apache.kafka.common.serialization.StringSerializer\n")
    older = f"--producer.config {settings} --producer-property acks=all --property parse.key=true"
    done = compare.ours(f"console-producer --broker-list BOOTSTRAP --topic TWIN {older}", stdin=b"\xff\t\xc3\x28\x00\n")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert [record[1:3] for record in topics.news(OUR_TWIN)] == [(b"\xff", b"\xc3\x28\x00")]
    older = f"--producer.config {settings} --producer-props bootstrap.servers=BOOTSTRAP acks=0"
    done = compare.ours(f"producer-perf-test --topic TWIN --num-records 1 --record-size 1 --throughput -1 {older}")
    assert done.returncode == 0
    wait_for("the record", values)

    # One line is too large for the topic, and one for the producer. The others are written all the same.
    observer.create("small", **{"max.message.bytes": "500"})
    lines = b"\n".join([b"a", b"\x1b" + b"x" * 600, b"b", b"y" * (2 << 20), b"c"])
    done = compare.ours("console-producer --topic small", stdin=lines)
    assert (done.returncode, values("small")) == (1, [b"a", b"b", b"c"])
    for told in (b"line 4 failed", rb'value "\u{1b}xxx', b"(601 bytes) failed", b"2 records failed"):
        assert told in done.stderr
    done = compare.ours("producer-perf-test --topic small --num-records 3 --record-size 600 --throughput -1")
    assert (done.returncode, done.stdout[:15], done.stderr.count(b"failed: ")) == (1, b"0 records sent,", 3)

    with socket.socket() as dead, socket.create_server(("127.0.0.1", 0)) as silent:
        dead.bind(("127.0.0.1", 0))
        dead_address, silent_address = ("{}:{}".format(*it.getsockname()) for it in (dead, silent))
        line = f"console-producer --topic TWIN --bootstrap-server {dead_address},{silent_address},BOOTSTRAP"
        assert (compare.ours(line, stdin=b"through").returncode, values()) == (0, [b"through"])
        command = [binary, "console-producer", "--topic", "t", "--bootstrap-server", dead_address]
        done = subprocess.run(command, input=b"x", capture_output=True, timeout=PATIENCE_SECONDS)
        assert (done.returncode, dead_address.encode() in done.stderr) == (1, True)

    for flags, status, told in (
        ("--topic t --command-property linger.sm=1", 1, b"did you mean linger.ms?"),
        ("--topic t --property parse.keys=true", 0, b"did you mean parse.key?"),
        ("--topic 'no spaces'", 1, b"stopped at line 1"),
        ("--topic t --property parse.key=true", 1, rb'line 1: "x" has no key.separator ("\t")'),
    ):
        done = compare.ours(f"console-producer {flags}", stdin=b"x\n")
        assert (done.returncode, told in done.stderr) == (status, True), done.stderr

    # The long line is reported only after the one before it has joined a batch, which then lingers until Ctrl-C.
    command = [binary, "console-producer", "--bootstrap-server", cluster.bootstrap, "--topic", OUR_TWIN]
    command += ["--timeout", "3600000", "--command-property", "max.request.size=200"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"lingering\n" + b"x" * 300 + b"\n")
        assert b"line 2 failed" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_SECONDS) == 128 + signal.SIGINT
    assert values() == [b"lingering"]
