"""Keeps every core and the disk busy, and measures how busy they were."""

import mmap
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import TIED_TO_US

LOOPS_PER_CORE = 2
# Each writer's flags. Some fill the page cache and then sync it all at once. They run short of CPU before a fast disk
# is busy, so the others bypass the cache and sync each block.
WRITERS = 2 * [0] + 6 * [os.O_DIRECT | os.O_SYNC]
BLOCK_BYTES, FILE_BYTES = 16 << 20, 256 << 20


@contextmanager
def saturating(directory: Path) -> Iterator[None]:
    stopping = threading.Event()
    with ThreadPoolExecutor(len(WRITERS)) as pool, ExitStack() as stack:
        stack.callback(stopping.set)
        for _ in range(LOOPS_PER_CORE * len(os.sched_getaffinity(0))):
            loop = stack.enter_context(subprocess.Popen([*TIED_TO_US, "sh", "-c", "while :; do :; done"]))
            stack.callback(loop.kill)
        writers = [pool.submit(rewrite, directory / f"ballast-{n}", flags, stopping) for n, flags in enumerate(WRITERS)]
        yield
    for writer in writers:
        writer.result()


def rewrite(path: Path, flags: int, stopping: threading.Event) -> None:
    # A mapping is aligned as O_DIRECT needs. Its bytes are random, since a virtual disk may skip zeros.
    with mmap.mmap(-1, BLOCK_BYTES) as block, os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | flags), "wb") as file:
        block.write(os.urandom(BLOCK_BYTES))
        while not stopping.is_set():
            for position in range(0, FILE_BYTES, BLOCK_BYTES):
                os.pwrite(file.fileno(), block, position)
            os.fsync(file.fileno())


@dataclass(frozen=True)
class Counters:
    """What the kernel has counted since the machine started."""

    at: float
    cpu_ticks: int
    idle_ticks: int
    # None if the directory is not on a block device of its own.
    disk: tuple[float, int] | None

    @staticmethod
    def read(directory: Path) -> "Counters":
        user, nice, system, idle, waiting, *rest = map(int, Path("/proc/stat").read_text().split()[1:9])
        device = directory.stat().st_dev
        numbers = rf"^ *{os.major(device)} +{os.minor(device)} \S+ (.*)"
        disks = [line.split() for line in re.findall(numbers, Path("/proc/diskstats").read_text(), re.MULTILINE)]
        # The tenth field counts milliseconds with a request in flight, and the seventh sectors written.
        disk = next(((int(fields[9]) / 1000, 512 * int(fields[6])) for fields in disks), None)
        return Counters(time.monotonic(), user + nice + system + idle + waiting + sum(rest), idle + waiting, disk)

    def since(self, start: "Counters") -> str:
        seconds = self.at - start.at
        cpu = f"The cores were {1 - (self.idle_ticks - start.idle_ticks) / (self.cpu_ticks - start.cpu_ticks):.0%} busy"
        cpu += f", at a load average of {os.getloadavg()[0]:.1f}."
        if not (self.disk and start.disk):
            return f"{cpu} The kernel has no figures for this disk."
        busy, written = ((end - begin) / seconds for begin, end in zip(start.disk, self.disk, strict=True))
        return f"{cpu} The disk was {busy:.0%} busy, and wrote {written / 1e6:,.0f} MB/s."
