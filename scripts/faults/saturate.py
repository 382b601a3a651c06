"""Keeps every core and the disk busy, and measures how busy they were."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import TIED_TO_US

LOOPS_PER_CORE = 2
# Each writer rewrites one file again and again. Some fill the page cache and then sync it all at once. They run short
# of CPU before a fast disk is busy, so the others bypass the cache and sync each block.
WRITERS = 2 * ["conv=fsync"] + 6 * ["oflag=direct,sync"]
BLOCK, BLOCKS = "16M", 16


@contextmanager
def saturating(directory: Path) -> Iterator[None]:
    dd = f"{shlex.join(TIED_TO_US)} dd if=/dev/zero bs={BLOCK} count={BLOCKS} conv=notrunc status=none"
    loops = ["while :; do :; done"] * LOOPS_PER_CORE * len(os.sched_getaffinity(0))
    loops += [f"while {dd} {flag} of=ballast-{n}; do :; done" for n, flag in enumerate(WRITERS)]
    with ExitStack() as stack:
        processes = []
        for loop in loops:
            processes.append(stack.enter_context(subprocess.Popen([*TIED_TO_US, "sh", "-c", loop], cwd=directory)))
            stack.callback(processes[-1].kill)
        yield
        if any(process.poll() is not None for process in processes):
            raise RuntimeError("a writer stopped early, so the disk was not kept busy")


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
