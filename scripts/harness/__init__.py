"""Runs three real nodes of Logboom or Apache Kafka, for the stock-client suite and the scripts.

Both systems read the same properties, so nothing but the command that starts a node tells them apart.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KAFKA = ROOT / "scripts/kafka/kafka"
GO_PROGRAMS = ROOT / "target/tools/bin"
# Put before a command, this has the kernel kill it when this process ends, even by a crash.
TIED_TO_US = ("setpriv", "--pdeathsig", "KILL")
