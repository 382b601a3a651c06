"""Writes the file that `logboom chaos check` reads. Its format is in docs/checker.md."""

import json
import threading
import time
from typing import Literal, TextIO

TOPIC = "loss"

Demand = Literal["in_sync", "writable", "readable", "groups_stable", "clients_succeed", "no_crash"]
# An offset, and the value that is there.
Record = tuple[int, int]


class History:
    """Any thread may add to it."""

    def __init__(self, file: TextIO) -> None:
        self.has_failed_fact = False
        self._file = file
        self._lock = threading.Lock()
        self._began = time.monotonic_ns()

    def now(self) -> int:
        return (time.monotonic_ns() - self._began) // 1000

    def call(self, client: str, start: int, op: str, partition: int, error: object = None, /, **fields: object) -> None:
        """A call that has just ended. librdkafka retries by itself, so no error proves that it had no effect."""
        outcome = {"result": "unknown", "error": str(error)} if error else {"result": "ok"}
        what = {op: {"partition": f"{TOPIC}-{partition}", **fields}}
        self._add("call", client=client, start=start, end=self.now(), **outcome, op=what)

    def final_read(self, partition: int, records: list[Record], replica: int | None = None) -> None:
        self._add("final_read", partition=f"{TOPIC}-{partition}", replica=replica, at=self.now(), records=records)

    def fact(self, about: Demand, holds: bool, detail: str) -> None:
        if not holds:
            self.has_failed_fact = True
        self._add("fact", at=self.now(), about=about, holds=holds, detail=detail)

    def close(self) -> None:
        """A client that is stuck may wake later. What it has to say then is dropped."""
        with self._lock:
            self._file.close()

    def _add(self, kind: str, **fields: object) -> None:
        line = json.dumps({kind: fields}, separators=(",", ":"))
        with self._lock:
            if not self._file.closed:
                print(line, file=self._file)
