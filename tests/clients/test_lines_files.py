"""`dump-log` and `storage` print what Kafka's do, and the node knows the names of Kafka's settings."""

import json
import os
import re
import shutil
import struct
from pathlib import Path

from kafka.record.util import calc_crc32c

from comparison import OUR_TWIN, TWINS
from harness import KAFKA, ROOT
from observer import PARTITIONS
from processes import run
from test_clients import CODECS

CLUSTER_ID = "4L6g3nShT-eMCtK--X86sw"
FIRST = "00000000000000000000"


def handmade_batch(offset, attributes, key, value):
    """One record with one header, from producer 7. Each length is small enough for a one-byte varint."""
    record = b"\0\0\0" + b"".join(bytes([2 * len(part)]) + part for part in (key, value)) + b"\x02\x02h\x01"
    checked = (
        struct.pack(">hiqqqhii", attributes, 0, 5000, 6000, 7, 1, 2**31 - 1, 1) + bytes([2 * len(record)]) + record
    )
    return struct.pack(">qiibI", offset, len(checked) + 9, 3, 2, calc_crc32c(checked)) + checked


def test_dump_log(cluster, observer, compare, name, tmp_path):
    observer.create(name)
    for codec in CODECS:
        values = [None, *(f"{n:08} {'é' * 300}".encode() for n in range(20 * PARTITIONS))]
        observer.write(name, values, **{"compression.type": codec, "batch.num.messages": 3})
    cluster.nodes[0].stop()
    partition = shutil.copytree(cluster.nodes[0].data / f"{name}-0", tmp_path / "partition")
    metadata = cluster.nodes[0].data / "__cluster_metadata-0" / f"{FIRST}.log"
    log, index, times = (partition / f"{FIRST}.{kind}" for kind in ("log", "index", "timeindex"))

    assert set(re.findall(r"compresscodec: (\w+)", compare(f"dump-log --files {log}"))) == set(CODECS)
    compare(f"dump-log --files {log} --deep-iteration")
    assert "payload: 00000003 éé" in compare(f"dump-log --files {log} --print-data-log")
    compare(f"dump-log --files {log} --print-data-log --skip-record-metadata --max-bytes 3000")
    compare(f"dump-log --files {log} --value-decoder-class org.apache.kafka.tools.api.LongDecoder")
    assert "position: " in compare(f"dump-log --files {index},{times}")
    compare(f"dump-log --files {index},{times} --verify-index-only --max-message-size 100000")
    compare(f"dump-log --files {index},{times} --index-sanity-check")
    compare(f"dump-log --files {partition}/partition.metadata,{metadata}")
    compare(f"dump-log --files {tmp_path}/{FIRST}.log", status=1)

    entries = compare.ours(f"dump-log --files {metadata} --cluster-metadata-decoder").stdout.decode()
    assert re.search(f"payload: cluster version .*{name}", entries)
    lines = compare.ours(f"dump-log --files {log} --print-data-log --output json").stdout.splitlines()
    assert [line["offset"] for line in map(json.loads, lines) if "offset" in line] == list(range(21 * len(CODECS)))

    # What Logboom does not write yet: a compacted batch, a gap, and a transaction's marker.
    other = tmp_path / "00000000000000000040.log"
    marker = handmade_batch(45, 0x30, b"\0\0\0\1", b"\0\0\0\0\0\x09")
    other.write_bytes(handmade_batch(40, 0x48, b"\0\0\1\0", b"v") + marker)
    assert "key: 256" in compare(
        f"dump-log --files {other} --key-decoder-class org.apache.kafka.tools.api.IntegerDecoder"
    )
    assert b"40 is followed by 45" in compare.ours(f"dump-log --files {other} --deep-iteration").stderr
    other.write_bytes(handmade_batch(40, 0, b"k", b"\xff\xfe"))
    assert compare.ours(f"dump-log --files {other} --print-data-log").stdout.endswith(b"payload: \xff\xfe\n")

    # Damage: a wrong entry in each index, then a flipped bit and a torn end, then zeros.
    index.write_bytes(struct.pack(">II", 999, 0) + index.read_bytes()[8:] + b"\1")
    times.write_bytes(struct.pack(">q", 2**62) + times.read_bytes()[8:])
    compare(f"dump-log --files {index}")
    complaints = compare.ours(f"dump-log --files {index},{times} --verify-index-only").stderr.decode()
    assert all(words in complaints for words in ("Index offset: 999,", "timestamp mismatch", "out of order"))
    compare(f"dump-log --files {index} --index-sanity-check", status=1)
    whole = log.read_bytes()
    log.write_bytes(whole[:70] + bytes([whole[70] ^ 1]) + whole[71:-5])
    assert re.search(r"isvalid: false\n(.*isvalid: true\n)+Found \d+ invalid", compare(f"dump-log --files {log}"))
    log.write_bytes(whole + bytes(100))
    compare(f"dump-log --files {log}", status=1)


def test_storage(compare, tmp_path):
    def config(name, roles="broker,controller", quorum="bootstrap.servers=localhost:9093"):
        listeners = "PLAINTEXT://localhost:9092" + ",CONTROLLER://localhost:9093" * ("controller" in roles)
        for twin in TWINS:
            (tmp_path / f"{name}-{twin}").write_text(
                f"node.id=1\nprocess.roles={roles}\ncontroller.quorum.{quorum}\nlisteners={listeners}\n"
                f"controller.listener.names=CONTROLLER\nlog.dirs={tmp_path}/{name}-{twin}-data\n"
            )
        return f"--config {tmp_path}/{name}-TWIN"

    def format_as(flags, status=0):
        # Logboom chooses no feature levels when it formats, and tells of none.
        return compare(
            f"storage format {flags}", status=status, mask=r"(Bootstrap metadata: .*\n)?Formatting|( with .*)?\.\n"
        )

    assert re.fullmatch(r"\w[\w-]{21}\n", compare("storage random-uuid", mask=r"[\w-]{22}"))
    lone = config("lone")
    compare(f"storage info {lone}", status=1)
    format_as(f"--standalone -t {CLUSTER_ID} {lone}")
    compare(f"storage info {lone}", mask=r"directory.id=[\w-]{22}")
    format_as(f"-s -t {CLUSTER_ID} {lone}", status=1)
    format_as(f"-s -t {CLUSTER_ID} {lone} --ignore-formatted")
    format_as(f"-s -t JEXY6aqzQY-32P5TStzaFg {lone} -g", status=1)
    format_as(f"--cluster-id {CLUSTER_ID} --initial-controllers 1@localhost:9093:{CLUSTER_ID} {config('listed')}")
    broker = config("broker", roles="broker")
    format_as(f"-t {CLUSTER_ID} --standalone {broker}", status=1)
    format_as(f"-t {CLUSTER_ID} --no-initial-controllers {broker}")
    static = config("static", quorum="voters=1@localhost:9093")
    for twin in TWINS:
        (tmp_path / f"static-{twin}-data").mkdir()
    compare(f"storage info {static}", status=1)
    format_as(f"-t {CLUSTER_ID} --standalone {static}", status=1)
    format_as(f"-t {CLUSTER_ID} --release-version 4.0 --feature group.version=1 {static}")
    info = json.loads(compare.ours(f"storage info {static} --output json").stdout)
    assert (info["metadata"]["cluster_id"], info["directory"]) == (CLUSTER_ID, f"{tmp_path}/static-{OUR_TWIN}-data")


def test_every_broker_setting_of_kafkas_is_in_the_table_or_ignored(tmp_path):
    source = tmp_path / "Names.java"
    source.write_text(
        "class Names { public static void main(String[] arguments) {"
        " kafka.server.KafkaConfig.configDef().names().forEach(System.out::println); } }"
    )
    java = Path(os.environ["JAVA_HOME"], "bin/java") if "JAVA_HOME" in os.environ else "java"
    names = set(run(java, "-cp", run(KAFKA, "classpath").strip(), source).split())
    ignored = (ROOT / "src/config/ignored.txt").read_text().split("\n\n")[0].splitlines()[1:]
    tabled = re.findall(
        r"`([\w.]+)`(?=<br>| \| (?:boolean|int|long|double|string|list|one of))",
        (ROOT / "docs/settings.md").read_text(),
    )
    assert names - set(tabled) == set(ignored)
