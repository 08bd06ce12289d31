"""What follows from NVML's readings. test_on_gpu.py takes real ones."""

import pytest

from orchestrator.slot.gpus import POWER_CAP, THERMAL, GpuReading
from orchestrator.slot.telemetry import Card

OURS = {10}


def listing(*pids, throttle=0):
    return GpuReading([(pid, 2**30) for pid in pids], throttle=throttle)


@pytest.mark.parametrize(
    ("before", "during", "foreign"),
    [
        ([], [10], False),
        ([], [10, 77], True),
        ([77], [10, 77], True),
        ([], [5010], False),  # our process, under the host's pid
        ([], [5010, 5077], True),
    ],
)
def test_foreigners(before, during, foreign):
    card = Card(listing(*before), friends=set())
    card.add(listing(*during), OURS)
    assert card.foreign == foreign


def test_memory_is_found_under_the_hosts_pid():
    card = Card(listing(), friends=set())
    card.add(listing(5010), OURS)
    assert card.peak_bytes == 2**30


def test_a_power_cap_is_not_heat():
    card = Card(listing(), friends=set())
    card.add(listing(10, throttle=POWER_CAP), OURS)
    assert (card.throttled(POWER_CAP), card.throttled(THERMAL)) == (True, False)
