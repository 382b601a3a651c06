"""A network of our own: three hosts and this process, each with a cable to one switch.

Each of the five is a network namespace. None has a name or a route out, so the machine's own network and firewall are
never touched. A namespace lasts only while a process is in it, and every such process dies with this one.

Packets are dropped in the switch, so a sender learns nothing: it gets no error, and ARP still works.
"""

import ctypes
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness import TIED_TO_US
from harness.cluster import NODE_IDS, Host

# This process's place on the network, beside the node ids.
CLIENT = 100
# Reserved for documentation, so no real host has these addresses.
SUBNET = "192.0.2"
PACKAGES = {"ip": "iproute2", "nft": "nftables", "nsenter": "util-linux", "unshare": "util-linux"}
TABLE = "table bridge faults"
CLONE_NEWUSER, CLONE_NEWNET = 0x1000_0000, 0x4000_0000


@dataclass(frozen=True)
class Drop:
    """A share of the packets from one host to another."""

    source: int
    target: int
    percent: int = 100


def between(some: Iterable[int], others: Iterable[int], percent: int = 100) -> list[Drop]:
    """Both directions of every link from one group to the other."""
    links = [(one, other) for one, other in itertools.product(some, others) if one != other]
    return [Drop(*ends, percent) for ends in sorted({*links, *((other, one) for one, other in links)})]


class Network:
    """Making one moves this process into it for good. So install what is needed first, and start no thread."""

    def __init__(self) -> None:
        for command, package in PACKAGES.items():
            if not shutil.which(command):
                raise RuntimeError(f"{command} is missing: install it (on Debian, the package is {package})")
        leave_the_machines_network()
        self._holders = [hold_namespace() for _ in range(len(NODE_IDS) + 1)]
        switch, *pids = (holder.pid for holder in self._holders)
        self._switch = entry_to(switch)
        configure(self._switch, "ip -batch -", "link add name switch up type bridge")
        self._plug_in(CLIENT, os.getpid())
        self.hosts = {node: self._plug_in(node, pid) for node, pid in zip(NODE_IDS, pids, strict=True)}
        self.drop([])

    def drop(self, drops: Iterable[Drop]) -> None:
        """Replaces all the rules at once. With none, the network is whole."""
        rules = (
            f"ip saddr {SUBNET}.{drop.source} ip daddr {SUBNET}.{drop.target} "
            f"numgen random mod 100 <= {drop.percent - 1} counter name dropped drop"
            for drop in drops
        )
        chain = ("counter dropped {}", "chain forward {", "type filter hook forward priority 0", *rules, "}")
        configure(self._switch, "nft -f -", f"add {TABLE}", f"flush {TABLE}", f"{TABLE} {{", *chain, "}")

    def dropped(self) -> int:
        """How many packets have been dropped so far."""
        listing = subprocess.check_output([*self._switch, "nft", "list", "counters"], text=True)
        [packets] = re.findall(r"packets (\d+)", listing)
        return int(packets)

    def _plug_in(self, number: int, pid: int) -> Host:
        host = Host(f"{SUBNET}.{number}", entry_to(pid))
        cable = f"link add name port{number} up master switch type veth peer name eth0 netns {pid}"
        configure(self._switch, "ip -batch -", cable)
        address = f"address add {host.address}/24 dev eth0"
        configure(host.enter, "ip -batch -", address, "link set eth0 up", "link set lo up")
        return host


def leave_the_machines_network() -> None:
    """Root needs only a network namespace. Another user first becomes root of a user namespace."""
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)):
        raise RuntimeError(
            f"cannot make a network namespace ({os.strerror(ctypes.get_errno())}): this needs root with CAP_SYS_ADMIN "
            "and CAP_NET_ADMIN, or a kernel that lets any user make a user namespace"
        )
    if user:
        for file, text in {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}.items():
            Path("/proc/self", file).write_text(text)


def hold_namespace() -> subprocess.Popen[bytes]:
    """Starts a process that keeps a new namespace alive, and waits until it is in there."""
    command = [*TIED_TO_US, "unshare", "--net", "sh", "-c", "echo; exec sleep infinity"]
    holder = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True)
    if not (holder.stdout and holder.stdout.readline()):
        raise RuntimeError("unshare could not make a network namespace")
    return holder


def entry_to(pid: int) -> tuple[str, ...]:
    return "nsenter", f"--net=/proc/{pid}/ns/net"


def configure(enter: tuple[str, ...], command: str, *lines: str) -> None:
    done = subprocess.run([*enter, *command.split()], input="\n".join((*lines, "")), stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise RuntimeError(
            f"{command.split()[0]} failed; it needs CAP_NET_ADMIN, and a kernel with veth, bridges and nftables for "
            f"bridges:\n{done.stderr.strip()}"
        )
