"""A shell on a machine of its own, where any port and any path under /tmp is free."""

import os
import select
import shlex
import subprocess

from harness import TIED_TO_US
from harness.wait import PATIENCE_SECONDS, wait_for

# The namespaces have no names, and no way out but loopback. They and every process in them end with the shell.
UNSHARE = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")


class Sandbox:
    """`directory` is its /tmp and where the shell starts. `logboom` is on its path."""

    def __init__(self, binary, directory):
        self.directory, self._commands = directory, 0
        as_root = () if os.geteuid() == 0 else ("--map-root-user",)
        self._shell = subprocess.Popen(
            [*TIED_TO_US, *UNSHARE, *as_root, "bash"],
            cwd=directory,
            env={"PATH": f"/tmp/.path:{os.environ['PATH']}:/usr/sbin:/sbin"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        (directory / ".path").mkdir(exist_ok=True)
        (directory / ".path/logboom").touch()
        mounts = f"mount --bind {shlex.quote(str(binary))} .path/logboom && mount --rbind . /tmp && cd /tmp"
        assert self._status(f"{mounts} && ip link set lo up && set -o pipefail") == 0

    def attempt(self, commands):
        """Returns the first status that is not 0, if any, and both outputs together."""
        self._commands += 1
        output = f".output-{self._commands}"
        status = self._status(
            f"failed=0; trap 'failed=$?' ERR\n{{\n{commands}\n}} </dev/null &>/tmp/{output}", "$failed"
        )
        return status, (self.directory / output).read_text()

    def run(self, commands):
        status, output = self.attempt(commands)
        assert status == 0, f"{commands}\nended with {status}:\n{output}"
        return output

    def wait_for_text(self, file, text):
        path = self.directory / file
        wait_for(f"{text!r} in {path}", lambda: path.exists() and text in path.read_text())

    def close(self):
        self._shell.kill()
        self._shell.communicate()

    def _status(self, commands, status="$?"):
        print(f"{commands}\necho {status}", file=self._shell.stdin, flush=True)
        assert select.select([self._shell.stdout], [], [], PATIENCE_SECONDS)[0], f"this never finished:\n{commands}"
        return int(self._shell.stdout.readline())
