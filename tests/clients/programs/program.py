"""The command line in ../README.md, for the Python clients."""

import signal
import sys
import threading

stopping = threading.Event()


def input_records():
    for line in sys.stdin.buffer:
        key, value = line.rstrip(b"\n").split(b"\t")
        yield key, value or None


def print_record(partition, offset, headers, key, value):
    pairs = ",".join(f"{name}={content.decode()}" for name, content in headers)
    print(f"{partition}\t{offset}\t{pairs}\t{key.decode()}\t{'NULL' if value is None else value.decode()}", flush=True)


def main(**commands):
    if sys.argv[1] == "consume":
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    commands[sys.argv[1]](*sys.argv[2:])
