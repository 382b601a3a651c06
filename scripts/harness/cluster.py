"""Three nodes on free ports: of loopback, or of a host each."""

import os
import random
import secrets
import signal
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import KAFKA, TIED_TO_US
from harness.wait import PATIENCE_SECONDS

NODE_IDS = (1, 2, 3)
# Below the kernel's ephemeral range, so that no outgoing connection takes the port of a node that is down.
PORTS = range(20_000, 32_000)
# The JVM reports a clean stop on SIGTERM as 128 plus the signal.
CLEAN_EXITS = (0, 128 + signal.SIGTERM)


@dataclass(frozen=True)
class System:
    """How to start a node: the command, which takes a properties file, and its environment."""

    command: tuple[str | Path, ...]
    environment: Mapping[str, str] = field(default_factory=dict)


def logboom(binary: Path) -> System:
    return System((binary, "serve"), {"LOGBOOM_CLUSTER_SECRET": secrets.token_hex()})


def kafka(heap: str) -> System:
    return System((KAFKA, "server"), {"KAFKA_HEAP": heap})


@dataclass(frozen=True)
class Host:
    """Where a node runs: its IP address, and what to put before a command to run it there."""

    address: str
    enter: tuple[str, ...] = ()


LOOPBACK = dict.fromkeys(NODE_IDS, Host("127.0.0.1"))


class NodeExited(RuntimeError):
    """A node's process ended in a way that nobody asked for."""


class Node:
    """One node's files and, once it has been started, its process."""

    def __init__(self, system: System, node_id: int, directory: Path, properties: Mapping[str, object]) -> None:
        self.id = node_id
        self.data = directory / f"node-{node_id}"
        self.log = self.data.with_suffix(".log")
        self._system = system
        self._properties = self.data.with_suffix(".properties")
        self._process: subprocess.Popen[bytes] | None = None
        settings = {"node.id": node_id, "log.dirs": self.data, **properties}
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    @property
    def pid(self) -> int:
        return self._running().pid

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [*TIED_TO_US, *self._system.command, self._properties],
                env={**os.environ, **self._system.environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # If the shell that started us exits while a member of our group is frozen, all of them get SIGHUP.
                process_group=0,
            )

    def stop(self) -> None:
        """Sends SIGTERM, and expects a clean exit."""
        process = self._running()
        process.terminate()
        status = process.wait(PATIENCE_SECONDS)
        self._process = None
        if status not in CLEAN_EXITS:
            raise NodeExited(f"node {self.id} answered SIGTERM with exit status {status}")

    def kill(self) -> None:
        self.send_kill()
        if self._process:
            self._process.wait()
            self._process = None

    def send_kill(self) -> None:
        if self._process:
            self._process.kill()

    def freeze(self) -> None:
        if self._process:
            self._running().send_signal(signal.SIGSTOP)

    def revive(self) -> None:
        """Undoes a freeze or a kill."""
        if self._process:
            self._running().send_signal(signal.SIGCONT)
        else:
            self.start()

    def check(self) -> None:
        """Raises if the node has exited without being told to."""
        if self._process and (status := self._process.poll()) is not None:
            raise NodeExited(f"node {self.id} exited by itself with status {status}:\n{self.log_tail()}")

    def log_tail(self, lines: int = 60) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def _running(self) -> subprocess.Popen[bytes]:
        self.check()
        if not self._process:
            raise RuntimeError(f"node {self.id} is not running")
        return self._process


class Cluster:
    """Three voters that are also brokers, with three replicas and a minimum of two in sync."""

    def __init__(
        self, system: System, directory: Path, properties: Mapping[str, object], hosts: Mapping[int, Host] = LOOPBACK
    ) -> None:
        ports = free_ports()
        clients = {node_id: f"{hosts[node_id].address}:{next(ports)}" for node_id in NODE_IDS}
        peers = {node_id: f"{hosts[node_id].address}:{next(ports)}" for node_id in NODE_IDS}
        shared = {
            "process.roles": "broker,controller",
            "controller.quorum.voters": ",".join(f"{node_id}@{address}" for node_id, address in peers.items()),
            "controller.listener.names": "CONTROLLER",
            "default.replication.factor": 3,
            "min.insync.replicas": 2,
            **properties,
        }
        self.directory = directory
        self.bootstrap = ",".join(clients.values())
        self.nodes = [
            Node(
                replace(system, command=(*hosts[n].enter, *system.command)),
                n,
                directory,
                {"listeners": f"PLAINTEXT://{clients[n]},CONTROLLER://{peers[n]}", **shared},
            )
            for n in NODE_IDS
        ]

    def node(self, node_id: int) -> Node:
        return self.nodes[NODE_IDS.index(node_id)]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Starts the nodes, without waiting for them to be ready, and kills them at the end."""
        try:
            self.start()
            yield
        finally:
            self.kill()

    def start(self) -> None:
        for node in self.nodes:
            node.start()

    def revive(self) -> None:
        for node in self.nodes:
            node.revive()

    def kill(self) -> None:
        # Signal all before waiting for any, so that no node outlives another long enough to react.
        for node in self.nodes:
            node.send_kill()
        for node in self.nodes:
            node.kill()

    def check(self) -> None:
        for node in self.nodes:
            node.check()


def free_ports() -> Iterator[int]:
    for port in random.sample(PORTS, len(PORTS)):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        yield port
