"""What the benchmark reads from Linux, and asks of it."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

COMPILER_NICENESS = -10


def proc_bytes(file: str, field: str) -> int:
    [kib] = re.findall(rf"^{field}:\s+(\d+) kB", Path("/proc", file).read_text(), re.MULTILINE)
    return 1024 * int(kib)


def memory(pid: int) -> int:
    return proc_bytes(f"{pid}/status", "VmRSS")


def peak_memory(pid: int) -> int:
    return proc_bytes(f"{pid}/status", "VmHWM")


def reset_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def fill_page_cache(directory: Path, size: int) -> None:
    """Touches memory and frees it. A virtual machine writes several times slower to memory that it has never used."""
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        # Reading a hole fills the cache without using the disk.
        file.truncate(min(size, proc_bytes("meminfo", "MemAvailable") // 2))
        buffer = bytearray(1 << 20)
        while file.readinto(buffer):
            pass


class Compilers:
    """The compiler threads of some JVMs. Other processes have none."""

    def __init__(self, pids: Iterable[int]) -> None:
        threads = (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir())
        self._threads = [thread for thread in threads if thread_name(thread).startswith(("C1 Comp", "C2 Comp"))]

    def raise_priority(self) -> None:
        try:
            for thread in self._threads:
                os.setpriority(os.PRIO_PROCESS, int(thread.name), COMPILER_NICENESS)
        except PermissionError:
            print("only root may raise the JVM compilers' priority, so Kafka will warm slowly", file=sys.stderr)

    def cpu_seconds(self) -> float:
        # User and system time are the 12th and 13th fields after the name.
        fields = ((thread / "stat").read_text().rpartition(")")[2].split() for thread in self._threads)
        return sum(int(field[11]) + int(field[12]) for field in fields) / os.sysconf("SC_CLK_TCK")


def thread_name(thread: Path) -> str:
    try:
        return (thread / "comm").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def describe() -> str:
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores = f"{len(os.sched_getaffinity(0))} cores" + (f" of {models[0]}" if models else "")
    return f"{cores}, {proc_bytes('meminfo', 'MemTotal') / 2**30:.0f} GiB of memory"
