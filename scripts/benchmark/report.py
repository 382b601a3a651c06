"""The results, as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from benchmark.plan import (
    IDLE_MEMORY_TARGET,
    KAFKA,
    LOGBOOM,
    MIB,
    START_TARGET,
    WORKLOADS,
    Start,
    Target,
    Window,
)
from benchmark.session import QUIET

COLUMNS = ("Workload", "Promise", "Figure", KAFKA, LOGBOOM, "Ratio", "Target")


@dataclass
class Results:
    """Of one system."""

    starts: list[Start] = field(default_factory=list)
    # By workload and comparison.
    windows: dict[tuple[str, str], list[Window]] = field(default_factory=dict)


def table(results: Mapping[str, Results], workloads: Sequence[str], comparisons: Sequence[str]) -> str:
    rows = [COLUMNS, ("---", "---", "---", "--:", "--:", "--:", "---")]
    return "\n".join(f"| {' | '.join(row)} |" for row in [*rows, *body(results, workloads, comparisons)])


def body(
    results: Mapping[str, Results], workloads: Sequence[str], comparisons: Sequence[str]
) -> Iterator[tuple[str, ...]]:
    for name in workloads:
        title = WORKLOADS[name].title
        for comparison in (each for each in comparisons if each in WORKLOADS[name].comparisons):
            promise = comparison
            is_judged = comparison in WORKLOADS[name].judged_in
            for figure in WORKLOADS[name].figures:
                values = {system: median(map(figure.of, r.windows[name, comparison])) for system, r in results.items()}
                yield title, promise, figure.name, *compare(values, figure.target if is_judged else None)
                title = promise = ""

    seconds = {system: median(start.seconds for start in r.starts) for system, r in results.items()}
    yield "Three fresh nodes", "defaults", "start to the first write, s", *compare(seconds, START_TARGET)
    memory = {system: median(start.idle_memory / MIB for start in r.starts) for system, r in results.items()}
    yield "", "", "memory of an idle node, MiB", *compare(memory, IDLE_MEMORY_TARGET)


def compare(values: Mapping[str, float], target: Target | None) -> tuple[str, ...]:
    kafka, logboom = values.get(KAFKA), values.get(LOGBOOM)
    ratio = logboom / kafka if logboom and kafka else None
    verdict = ""
    if target and (judged := ratio if target.relative else logboom):
        verdict = f"{target.text}: {'met' if target.holds(judged) else '**missed**'}"
    return number(kafka), number(logboom), f"{number(ratio)}x" if ratio else "", verdict


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def warmth(kafka: Results) -> str:
    """Says whether Kafka's figures are those of a warm JVM."""
    busiest = max(median(window.compiling for window in windows) for windows in kafka.windows.values())
    verdict = "warm" if busiest < QUIET else "**not fully warm**"
    return f"Kafka was {verdict}: its compilers used at most {busiest:.1%} of a core in any workload's median window."
