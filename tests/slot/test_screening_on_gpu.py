"""Screenings that share a real GPU."""

import shutil
from contextlib import closing

import pytest

from orchestrator.model.columns import LANES
from orchestrator.model.trial import FIRST_SCREENING
from orchestrator.strategies import screening
from orchestrator.strategies.scores import Scorer
from tests.kit import Bench, sweep_of

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")

# Config n does 8 + n products. Before that, each queues other work that its neighbours' turns run into.
HUNG, COUNT = 17, 24
TASK = f"""
    @task(preload=["torch"])
    def work(n: int):
        import torch
        x = torch.randn(2**14, 2**15, device="cuda", dtype=torch.half)
        for _ in range(8):
            x[:8192] @ x[:8192].T
        a = x[:2048, :2048].contiguous()
        def call():
            if n == {HUNG}:
                torch.cuda._sleep(10**12)
            for _ in range(8 + n):
                a @ a
        return {{"ms": measure.time(call, max_seconds=0.1)}}
    sweep = Sweep(work, grid(n=range({COUNT})), minimize="ms", needs_gpu=True)
"""


def test_a_gibibyte_of_inputs_and_a_hung_kernel_leave_the_finalists_as_they_are(tmp_path):
    with closing(Bench(sweep_of(tmp_path, TASK), "0", best=True)) as bench:
        list(bench.run(repeat=FIRST_SCREENING))
    state = bench.state
    trials = {
        config["n"]: state.screenings(key)[FIRST_SCREENING] for key, config in state.plan.configs.items()
    }
    assert trials.pop(HUNG).status == "timeout"
    assert all(trial.status == "ok" and LANES in trial.columns for trial in trials.values())
    finalists = screening.finalists(Scorer(state), list(state.plan.configs), screening.FINALISTS)
    assert [state.plan.configs[key]["n"] for key in finalists] == [0, 1, 2]
    per_product = [trial.metrics["ms"] / (8 + n) for n, trial in trials.items()]
    assert max(per_product) < 1.3 * min(per_product)  # beside other work, one would take twice as long
