"""What a task calls to measure itself. It works with torch, with Paddle and with neither."""

from orchestrator.measure.clocks import device
from orchestrator.measure.phases import phase
from orchestrator.measure.recorder import artifact, record
from orchestrator.measure.timing import time

__all__ = ["artifact", "device", "phase", "record", "time"]
