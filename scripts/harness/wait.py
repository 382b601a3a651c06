"""Waiting for a condition, never for a guessed time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Long enough for Apache Kafka to recover on a busy machine. Only a failure ever waits this long.
PATIENCE_SECONDS = 90


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.05)
    return found
