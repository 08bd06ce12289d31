"""What a task calls to measure itself. It works with torch, with Paddle and with neither."""

from orchestrator.measure.clocks import device
from orchestrator.measure.outputs import output
from orchestrator.measure.phases import energy, phase
from orchestrator.measure.recorder import artifact, progress, record, warmed_up
from orchestrator.measure.timing import time

__all__ = ["artifact", "device", "energy", "output", "phase", "progress", "record", "time", "warmed_up"]
