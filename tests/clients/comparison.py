"""Runs a command line with Kafka's tool and with Logboom's, against the same cluster, and expects the same."""

import re
import select
import shlex
import subprocess
from base64 import b64decode, b64encode

from harness import KAFKA, TIED_TO_US
from harness.wait import PATIENCE_SECONDS

OFFLINE_TOOLS = ("dump-log", "storage")
KAFKAS_TWIN, OUR_TWIN = TWINS = ("twin0", "twin1")


class KafkaTools:
    """One JVM for all of Kafka's tools."""

    def __init__(self):
        self._jvm = subprocess.Popen([*TIED_TO_US, KAFKA, "session"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def run(self, words, stdin=b""):
        """Returns the exit status and standard output."""
        self._jvm.stdin.write(b",".join(b64encode(field) for field in [stdin, *map(str.encode, words)]) + b"\n")
        self._jvm.stdin.flush()
        if not select.select([self._jvm.stdout], [], [], PATIENCE_SECONDS)[0]:
            self.close()
            raise TimeoutError(f"Kafka's tool never finished: {shlex.join(words)}")
        status, output = self._jvm.stdout.readline().split(b",")
        return int(status), b64decode(output)

    def close(self):
        self._jvm.kill()
        self._jvm.communicate()


class Comparison:
    def __init__(self, binary, kafka_tools, cluster, compared):
        self._binary, self._kafka_tools, self._cluster, self._compared = binary, kafka_tools, cluster, compared

    def __call__(self, line, *, stdin=b"", status=0, mask=None, unordered=False):
        """Expects that exit status and the same standard output, apart from padding. Returns Logboom's output.

        `line` is the tool's name and its arguments. `--bootstrap-server` is added unless it says BOOTSTRAP, which
        stands for the cluster's addresses. A command that changes something cannot be run on it twice, so each tool
        reads TWIN as its own one of `TWINS`.

        `mask` is a regular expression for what differs from one run to the next, such as times and random ids.
        `unordered` is for lines that Kafka prints in the order of a hash table.
        """

        def essence(output, twin):
            text = output.replace(twin, "TWIN") if "TWIN" in line else output
            text = re.sub(mask, "#", text) if mask else text
            lines = [re.sub(r"[ \t]+", " ", each).strip(" ") for each in text.split("\n")]
            return sorted(lines) if unordered else lines

        kafkas_status, kafkas = self._kafka_tools.run(self._words(line, KAFKAS_TWIN), stdin)
        done = self.ours(line, stdin=stdin)
        kafkas, ours = (output.decode(errors="surrogateescape") for output in (kafkas, done.stdout))
        story = f"{line}\n-- Kafka, status {kafkas_status}:\n{kafkas}-- Logboom, status {done.returncode}:\n{ours}"
        story += f"-- and on standard error:\n{done.stderr.decode(errors='replace')}"
        assert kafkas_status == done.returncode == status, story
        assert essence(ours, OUR_TWIN) == essence(kafkas, KAFKAS_TWIN), story
        self._compared[line] = bool(ours.strip()) and not unordered
        return ours

    def ours(self, line, *, stdin=b""):
        """Runs only Logboom's tool, and returns the finished process."""
        command = [self._binary, *self._words(line, OUR_TWIN)]
        return subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE_SECONDS)

    def _words(self, line, twin):
        tool, *arguments = shlex.split(line)
        if "BOOTSTRAP" not in line and tool not in OFFLINE_TOOLS:
            arguments = ["--bootstrap-server", "BOOTSTRAP", *arguments]
        return [tool, *(word.replace("BOOTSTRAP", self._cluster.bootstrap).replace("TWIN", twin) for word in arguments)]
