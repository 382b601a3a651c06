"""Which faults happen, and for how long. It depends on the seed alone."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field

from faults.network import CLIENT, Drop, between
from harness.cluster import NODE_IDS

EVERYONE = (*NODE_IDS, CLIENT)
# From too short to be noticed, through the moments at which the nodes' timers fire, to past the clients' timeouts.
SECONDS = (0.3, 0.9, 1.2, 2.2, 3.5, 7.0)
LOSS_PERCENTS = (2, 10, 30)


@dataclass(frozen=True)
class Fault:
    text: str
    drops: list[Drop] = field(default_factory=list)
    kills: tuple[int, ...] = ()
    freezes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Step:
    fault: Fault
    # Whether the faults so far end as this one begins. If not, it adds to them.
    replaces: bool
    seconds: float


def rounds(seed: int) -> Iterator[list[Step]]:
    """Each round is a few faults in a row, with no time to recover between them."""
    draw = random.Random(seed)
    while True:
        yield [Step(fault(draw), draw.random() < 0.5, draw.choice(SECONDS)) for _ in range(draw.randint(1, 3))]


def fault(draw: random.Random) -> Fault:
    one, other, third = draw.sample(NODE_IDS, len(NODE_IDS))
    percent = draw.choice(LOSS_PERCENTS)
    choices = [
        Fault(f"isolate {one} from everything", between([one], EVERYONE)),
        Fault(f"split {one} from {other} and {third}", between([one], NODE_IDS)),
        Fault(f"split {one} and the clients from {other} and {third}", between([one, CLIENT], [other, third])),
        Fault(f"cut the link between {one} and {other}", between([one], [other])),
        Fault(f"drop packets from {one} to {other}", [Drop(one, other)]),
        Fault(f"drop packets from {one} to the clients", [Drop(one, CLIENT)]),
        Fault(f"cut the clients from {one}", between([CLIENT], [one])),
        Fault(f"lose {percent}% of the packets to and from {one}", between([one], EVERYONE, percent)),
        Fault(f"lose {percent}% of all packets", between(EVERYONE, EVERYONE, percent)),
        Fault(f"kill {one}", kills=(one,)),
        Fault(f"kill {one} and {other}", kills=(one, other)),
        Fault(f"freeze {one}", freezes=(one,)),
    ]
    return draw.choice(choices)
