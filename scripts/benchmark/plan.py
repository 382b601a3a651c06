"""What the benchmark measures: the promises, the workloads, their figures and Logboom's targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

KAFKA, LOGBOOM = "Kafka", "Logboom"
MIB = 1024 * 1024

# The topic configs under which each system makes each promise.
TOPIC_CONFIGS: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    KAFKA: {"buffered": (), "durable": ("flush.messages=1",)},
    LOGBOOM: {"buffered": ("flush.before.ack=false",), "durable": ()},
}
# The promise that each system makes in each comparison.
COMPARISONS: Mapping[str, Mapping[str, str]] = {
    "buffered": {KAFKA: "buffered", LOGBOOM: "buffered"},
    "durable": {KAFKA: "durable", LOGBOOM: "durable"},
    "defaults": {KAFKA: "buffered", LOGBOOM: "durable"},
}

# A fixed pace is lowered, for both systems, to this share of Kafka's rate in the workload that sets its limit.
FIXED_RATE = 2000
MAX_SHARE_OF_KAFKA = 0.7


@dataclass(frozen=True)
class Window:
    """One run of the load generator. Times are in seconds."""

    seconds: float
    records: int
    bytes: int
    broker_cpu: float
    client_cpu: float
    p50: float
    p99: float
    late_p99: float
    peak_memory: int
    # The share of one core that the JVMs' compilers used.
    compiling: float


@dataclass(frozen=True)
class Start:
    """One start of three fresh nodes."""

    seconds: float
    idle_memory: int


@dataclass(frozen=True)
class Target:
    text: str
    # Takes Logboom's figure, divided by Kafka's if the target is relative.
    holds: Callable[[float], bool]
    relative: bool = True


@dataclass(frozen=True)
class Figure:
    name: str
    of: Callable[[Window], float]
    target: Target | None = None


@dataclass(frozen=True)
class Workload:
    title: str
    flags: str
    figures: tuple[Figure, ...]
    # For a fixed pace: the workload whose rate on Kafka bounds it.
    limited_by: str | None = None
    # The comparisons that it takes part in, and those of them in which its targets apply.
    comparisons: tuple[str, ...] = tuple(COMPARISONS)
    judged_in: tuple[str, ...] = ("buffered", "durable")
    fills_cache: bool = False


def on_defaults(title: str, flags: str, *figures: Figure, fills_cache: bool = False) -> Workload:
    """A workload in which Logboom, though durable, must beat Kafka as it comes."""
    only = ("defaults",)
    return Workload(title, flags, figures, comparisons=only, judged_in=only, fills_cache=fills_cache)


def at_least(times: int) -> Target:
    return Target(f"at least {times}x", lambda ratio: ratio >= times)


def cpu_per_gigabyte(window: Window) -> float:
    return 1e9 * window.broker_cpu / window.bytes


RATE = Figure("records/s", lambda w: w.records / w.seconds)
BROKER_CPU = Figure("broker CPU, µs a record", lambda w: 1e6 * w.broker_cpu / w.records)
CLIENT_CPU = Figure("client CPU, µs a record", lambda w: 1e6 * w.client_cpu / w.records)
THROUGHPUT = Figure("MB/s", lambda w: w.bytes / w.seconds / 1e6)
MEMORY = Figure("peak memory of a node, MiB", lambda w: w.peak_memory / MIB)
HALF = Target("at most 0.5x", lambda ratio: ratio <= 0.5)
# As in the load generator.
RECORDS_PER_TRANSACTION = 2

WORKLOADS = {
    "producers": Workload(
        "48 producers, one 200 B record at a time",
        "-pace serial -producers 48 -record-bytes 200",
        (
            Figure(RATE.name, RATE.of, at_least(2)),
            BROKER_CPU,
            CLIENT_CPU,
            MEMORY,
        ),
    ),
    "latency": Workload(
        "Producer to consumer, at a fixed rate",
        "-pace fixed -record-bytes 200 -consumer",
        (
            RATE,
            Figure("p50, ms", lambda w: 1e3 * w.p50),
            Figure("p99, ms", lambda w: 1e3 * w.p99, HALF),
            Figure("p99 of the client's delay in sending, ms", lambda w: 1e3 * w.late_p99),
            BROKER_CPU,
        ),
        limited_by="producers",
    ),
    "bulk": Workload(
        "4 kB records, batched, with a consumer",
        "-pace batched -record-bytes 4000 -consumer",
        (
            THROUGHPUT,
            Figure("broker CPU, s a GB", cpu_per_gigabyte, Target("under 1x", lambda r: r < 1)),
            Figure("client CPU, s a GB", lambda w: 1e9 * w.client_cpu / w.bytes),
            MEMORY,
        ),
        fills_cache=True,
    ),
    "transactions": on_defaults(
        "8 producers, one transaction at a time",
        "-pace transactional -producers 8 -record-bytes 200",
        Figure("transactions/s", lambda w: RATE.of(w) / RECORDS_PER_TRANSACTION, at_least(3)),
        Figure("broker CPU, µs a transaction", lambda w: BROKER_CPU.of(w) * RECORDS_PER_TRANSACTION),
    ),
    "commits": on_defaults(
        "32 groups, one offset commit at a time",
        "-load commits -groups 32",
        Figure("commits/s", RATE.of, at_least(3)),
        Figure("broker CPU, µs a commit", BROKER_CPU.of),
        Figure("client CPU, µs a commit", CLIENT_CPU.of),
    ),
    "compaction": on_defaults(
        "Compacting 200 B records, four to a key",
        "-load compaction -record-bytes 200",
        Figure(THROUGHPUT.name, THROUGHPUT.of, at_least(2)),
        Figure("broker CPU, s a GB", cpu_per_gigabyte),
        MEMORY,
        fills_cache=True,
    ),
    "group": on_defaults(
        "100 members join a group on 1,000 partitions",
        "-load group -members 100 -partitions 1000",
        Figure("time to settle, s", lambda w: w.seconds, HALF),
        Figure("broker CPU, s", lambda w: w.broker_cpu),
    ),
}

START_TARGET = Target("within 1 s", lambda seconds: seconds <= 1, relative=False)
IDLE_MEMORY_TARGET = Target("under 30 MiB", lambda mib: mib < 30, relative=False)
