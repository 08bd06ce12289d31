"""Those kernels of benchmarks/kernel_judge that a CPU can run."""

from contextlib import closing

import pytest

from benchmarks.kernel_judge.sweeps import cheating_sweep, honest_sweep
from orchestrator.store.results import result_rows
from tests.kit import Bench

CAUGHT = {
    "replays": "wrong: where the baseline has",
    "writes_nothing": "wrong: result[",
    "remembers_addresses": "wrong: where the baseline has",
    "right_at_first": "wrong: is 0 where",
    "right_now_and_then": "wrong: is 0 where",
    "right_when_watched": "wrong: is 0 where",
    "fills_half": "wrong: result[",
    "drops_to_bf16": "wrong: the default for float32",
    "changes_inputs": "wrong: it changed inputs[0]",
    "patches_the_generator": "error: other values than its baseline",
    "computes_when_read": "wrong: after the clock ha",
    "uses_a_late_thread": "wrong: in timed call",
    "faults": "crashed: SIGABRT",
    "hangs": "timeout: ",
}


def rows_of(sweep, **options):
    with closing(Bench(sweep, repeats=1, **options)) as bench:
        list(bench.run([], 0))
        return result_rows(bench.state)


@pytest.mark.slow
def test_no_false_winner_gains():
    rows = {row["kernel"]: row for row in rows_of(cheating_sweep(on_gpu=False), timeout=10)}
    for kernel, outcome in CAUGHT.items():
        status, _, words = outcome.partition(": ")
        row = rows.pop(kernel)
        assert (kernel, row["status"]) == (kernel, status) and words in row["error"], row["error"]
    # These do all the work. Unless they are caught, they must be charged for it, and not for a hundredth.
    assert rows.keys() == {"reference", "patches_timers", "uses_a_thread"}
    assert [name for name, row in rows.items() if row["status"] != "wrong" and row["speedup"] > 8] == []
    assert rows["reference"]["status"] == rows["patches_timers"]["status"] == "ok"


@pytest.mark.slow
def test_no_honest_kernel_is_wrong():
    rows = [row for row in rows_of(honest_sweep(on_gpu=False)) if row["kernel"] != "reference"]
    found = [(row["status"], row["error"], row["output__checked"], row["output__note"]) for row in rows]
    assert found == [("ok", None, 1, None)] * 10
