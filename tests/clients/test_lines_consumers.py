"""`console-consumer` and `consumer-perf-test` print what Kafka's tools print."""

import json
import struct
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition

from harness.wait import PATIENCE_SECONDS, wait_for
from observer import PARTITIONS

SERIALIZATION = "org.apache.kafka.common.serialization"
FORMATTERS = "org.apache.kafka.tools.consumer"
TIMES_AND_RATES = r"\d{4}-\d\d-\d\d [\d:]+|(?<=\.\d{4}, )[\d.]+(?=, \d+, )|(, ([\d.]+|Infinity|NaN)){5}(?=\n)"


@pytest.fixture
def fill(observer, name):
    """Creates a topic with these keys, values and headers in its first partition."""

    def fill(records, topic=name):
        observer.create(topic)
        producer = Producer(observer.config)
        for key, value, headers in records:
            producer.produce(topic, key=key, value=value, headers=headers, partition=0)
        assert producer.flush(PATIENCE_SECONDS) == 0
        return topic

    return fill


def test_columns(compare, fill, tmp_path):
    topic = fill([(b"k", "zürich".encode(), [("h", b"1"), ("i", None)]), (None, b"\xff\xfe", []), (b"", None, [])])
    read = f"console-consumer --topic {topic} --from-beginning --max-messages 3"
    assert compare(read) == "zürich\n\udcff\udcfe\nnull\n"
    columns = ("timestamp", "partition", "offset", "delivery", "epoch", "headers", "key")
    everything = " ".join(f"--formatter-property print.{column}=true" for column in columns)
    compare(f"{read} {everything}")
    compare(f"{read} {everything} --formatter-property print.value=false --formatter-property null.literal=-")
    settings = tmp_path / "formatter.properties"
    settings.write_text("print.key=true\nprint.headers=true\nkey.separator=;\nheaders.separator=&\n")
    separators = "--formatter-property key.separator=| --formatter-property line.separator=!"
    compare(f"{read} --formatter-config {settings} {separators}")
    compare(f"{read} --formatter {FORMATTERS}.NoOpMessageFormatter")
    compare(f"{read} --formatter {FORMATTERS}.LoggingMessageFormatter --isolation-level read_committed")
    compare(f"console-consumer --include '{topic[:-1]}.' --from-beginning --max-messages 2")
    compare(f"console-consumer --topic {topic} --partition 0 --offset 1 --max-messages 1")
    compare(f"console-consumer --topic {topic} --partition 0 --offset earliest --max-messages 1")
    assert compare(f"console-consumer --topic {topic} --partition 0 --timeout-ms 300") == ""

    in_group = f"console-consumer --topic {topic} --from-beginning --group TWIN --max-messages 1"
    assert [compare(in_group) for _ in range(2)] == ["zürich\n", "\udcff\udcfe\n"]

    older = f"console-consumer --broker-list BOOTSTRAP --whitelist {topic} --from-beginning --max-messages 1"
    done = compare.ours(f"{older} --property print.key=true --formatter kafka.tools.DefaultMessageFormatter")
    assert (done.stdout.decode(), done.stderr) == ("k\tzürich\n", b"Processed a total of 1 messages\n")

    lines = [json.loads(line) for line in compare.ours(f"{read} --output json").stdout.splitlines()]
    assert [line["value"] for line in lines] == ["zürich", {"base64": "//4="}, None]
    assert lines[0]["headers"] == [{"key": "h", "value": "1"}, {"key": "i", "value": None}]


def test_deserializers(compare, fill):
    numbers = (0.1, -2.5e-7, 3e10, float("inf"))
    topic = fill([(struct.pack(">f", n), struct.pack(">d", n), [("h", b"\x01\\")]) for n in numbers])
    read = f"console-consumer --topic {topic} --partition 0 --offset 0 --max-messages 4"
    read += " --formatter-property print.key=true --formatter-property print.headers=true"
    for key, value, header in (("Float", "Double", "Short"), ("Integer", "Long", "String"), ("Bytes",) * 3):
        classes = f"--key-deserializer {SERIALIZATION}.{key}Deserializer"
        classes += f" --value-deserializer {SERIALIZATION}.{value}Deserializer"
        compare(f"{read} {classes} --formatter-property headers.deserializer={SERIALIZATION}.{header}Deserializer")

    topic = fill([(None, value, []) for value in (b"\0\0\0\1", b"?", b"\0\0\0\2")], "mixed")
    read = f"console-consumer --topic {topic} --partition 0 --offset 0 --max-messages 3"
    read += f" --value-deserializer {SERIALIZATION}.IntegerDeserializer"
    assert compare(read, status=1) == "1\n"
    assert compare(f"{read} --skip-message-on-error") == "1\n2\n"


def test_records_of_groups(compare, observer, name):
    observer.create(name)
    with closing(observer.consumer(name, **{"group.instance.id": "one"})) as consumer:
        consumer.subscribe([name])
        wait_for("an assignment", lambda: consumer.poll(0) or consumer.assignment())
        consumer.commit(offsets=[TopicPartition(name, 1, 5, 'a "note"')], asynchronous=False)
        # The slot that the group's name hashes to, where the readers' own groups do not get in the way.
        slot = sum(ord(letter) * 31**n for n, letter in enumerate(reversed(name))) % 2**32
        slot = min(slot, 2**32 - slot) % 50
        read = f"console-consumer --topic __consumer_offsets --partition {slot} --offset earliest --max-messages 2"
        assert '"offset":5' in compare(f"{read} --formatter {FORMATTERS}.OffsetsMessageFormatter")
        assert '"groupInstanceId":"one"' in compare(f"{read} --formatter {FORMATTERS}.GroupMetadataMessageFormatter")


def test_refusals(compare):
    for flags in (
        "",
        "--topic t --include t",
        "--topic t --offset 1",
        "--topic t --partition 0 --offset -1",
        "--topic t --partition 0 --offset 1 --from-beginning",
        "--topic t --partition 0 --group g",
        "--topic t --group g --command-property group.id=h",
        "--topic t --from-beginning --command-property auto.offset.reset=latest",
        "--topic t --formatter com.example.Mine",
    ):
        compare(f"console-consumer {flags}", status=1)
    compare("console-consumer --topic 'no spaces'")
    done = compare.ours("console-consumer --topic t --max-messages 0 --property print.keys=true")
    assert (done.returncode, "did you mean print.key?" in done.stderr.decode()) == (0, True)
    for flags, advice in (
        ("--from-begining", "--from-beginning"),
        ("--command-property max.pol.records=1", "did you mean max.poll.records?"),
        (f"--value-deserializer {SERIALIZATION}.LongDeserialiser", "did you mean LongDeserializer?"),
    ):
        done = compare.ours(f"console-consumer --topic t {flags}")
        assert done.returncode == 1
        assert advice in done.stderr.decode()


def test_perf(compare, observer, name):
    observer.create(name)
    observer.write(name, [b"x" * 1000] * 100 * PARTITIONS)
    perf = f"consumer-perf-test --topic {name} --num-records {100 * PARTITIONS}"
    assert ", 0.3815, " in compare(perf, mask=TIMES_AND_RATES)
    compare(f"{perf} --hide-header --group TWIN --fetch-size 2000 --socket-buffer-size 65536", mask=TIMES_AND_RATES)
    compare(f"{perf} --show-detailed-stats --reporting-interval 60000")
    assert "WARNING" in compare(
        f"{perf} --from-latest --timeout 300 --date-format 'yyyy-MM-dd HH'", mask=TIMES_AND_RATES
    )
    compare(f"{perf} --hide-header --reporting-interval 0", status=1)
    compare(f"consumer-perf-test --topic {name}", status=1)
    report = compare.ours(f"consumer-perf-test --include {name} --messages {100 * PARTITIONS} --output json").stdout
    assert json.loads(report)["records"] == 100 * PARTITIONS
