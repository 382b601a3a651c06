"""The files on disk are Kafka's: its own dump-log reads and checks them."""

import random
import re
import subprocess

from harness import KAFKA
from observer import PARTITIONS
from processes import run
from test_clients import CODECS

SMALLEST_SEGMENT_BYTES = 1024 * 1024
RECORDS_PER_CODEC = 600 * PARTITIONS


def dump_log(files, *flags):
    # dump-log reports a fault in its output and still exits with 0.
    return run(KAFKA, "dump-log", "--files", ",".join(map(str, files)), *flags, stderr=subprocess.STDOUT)


def unexpected(output, *patterns):
    jvm_warning = r"WARNING: .*(Unsafe|ByteBufferUnmapper).*"
    expected = re.compile("|".join([r"Dumping .*", jvm_warning, *patterns]))
    return [line for line in output.splitlines() if not expected.fullmatch(line)]


def test_dump_log_validates_segments_and_indexes(cluster, observer, name):
    observer.create(name, **{"segment.bytes": str(SMALLEST_SEGMENT_BYTES)})
    noise = random.Random(0)
    for codec in CODECS:
        # Each partition gets 3 MB in all. Half of a value compresses, so that clients keep to the codec.
        values = [noise.randbytes(800) + bytes(800) for _ in range(RECORDS_PER_CODEC)]
        observer.write(name, values, **{"compression.type": codec, "batch.num.messages": 10})

    # This node leads some partitions and follows the others. Stopping it settles the files of active segments.
    node = cluster.nodes[0]
    node.stop()
    segments = sorted(node.data.glob(f"{name}-*/*.log"))
    assert len(segments) >= 3 * PARTITIONS, "each partition should have rolled twice"

    batches = dump_log(segments, "--deep-iteration")
    contents = [r"Log starting offset: \d+", r"baseOffset: .* isvalid: true", r"\| offset: .*"]
    # dump-log expects every file to start at offset 0, so it says this of Kafka's own rolled segments too.
    rolled = [r"Non-consecutive offsets in .*", r"  -1 is followed by \d+"]
    assert not unexpected(batches, *contents, *rolled)
    assert set(re.findall(r"compresscodec: (\w+)", batches)) == set(CODECS)
    offsets = [int(offset) for offset in re.findall(r"\| offset: (\d+)", batches)]
    assert offsets == list(range(RECORDS_PER_CODEC * len(CODECS) // PARTITIONS)) * PARTITIONS

    # dump-log looks each entry up in the segment beside its index.
    for suffix, entry in [(".index", r"offset: \d+ position: \d+"), (".timeindex", r"timestamp: \d+ offset: \d+")]:
        indexes = [segment.with_suffix(suffix) for segment in segments]
        entries = dump_log(indexes)
        assert not unexpected(entries, entry)
        assert len(re.findall(entry, entries)) >= len(indexes)
        assert dump_log(indexes, "--index-sanity-check").count("passed sanity check") == len(indexes)
