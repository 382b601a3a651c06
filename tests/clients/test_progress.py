"""Long work shows a progress bar, on a terminal only."""

import os
import pty
import signal
import subprocess
import termios
import time
from contextlib import suppress

GROUPS = 1000


def run_slowly(command, stderr):
    """Lets a command run for a moment now and then during its first two seconds, so that any work is long."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr, env={**os.environ, "TERM": "xterm"})
    for _ in range(20):
        time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.1)
        process.send_signal(signal.SIGCONT)
    return process


def test_progress_bar(binary, cluster, observer, name):
    observer.create(name)
    command = [binary, "consumer-groups", "--bootstrap-server", cluster.bootstrap, "--reset-offsets", "--dry-run"]
    command += ["--topic", name, "--to-latest", *(f"--group=g{n}" for n in range(GROUPS))]

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    process = run_slowly(command, terminal)
    os.close(terminal)
    shown = b""
    # Reading fails once the other end has closed.
    with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):
        while chunk := reader.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert f"/{GROUPS:,} groups".encode() in shown
    assert shown.endswith(b"\x1b[2K"), "the bar is cleared at the end"

    piped = run_slowly(command, subprocess.PIPE)
    assert (piped.communicate()[1], piped.returncode) == (b"", 0)
