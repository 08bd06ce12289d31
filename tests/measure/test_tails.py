"""The p95 and p99 of `measure.time`, in real trials."""

from orchestrator.store import tables
from tests.kit import Bench, sweep_of

BODY = """
    from itertools import count
    def work(every: int):
        calls = count(1)
        return {"ms": measure.time(lambda: next(calls) % every or time.sleep(0.03), max_seconds=0.05)}
    sweep = Sweep(work, grid(every=[40, 10**9]), minimize="ms", require="time__p99_ms<20")
"""


def test_require_limits_a_tail_that_the_median_hides(tmp_path):
    bench = Bench(sweep_of(tmp_path, BODY))
    try:
        trials = [event.trial for event in bench.run()]
    finally:
        bench.close()
    assert all(len(trial.samples[0]["values"]) >= 500 for trial in trials)
    stalling, steady = tables.judge(bench.state)[1].results.to_pylist()
    assert stalling["ms"] <= stalling["time__p95_ms"] < 20 < 30 <= stalling["time__p99_ms"]
    assert "time__p99_ms" in stalling["require__failed"]
    assert not steady["require__failed"]


def test_too_few_samples_give_no_percentile(tmp_path):
    body = """
        def work(n: int):
            return {"ms": measure.time(lambda: None, samples=n, name="step")}
        sweep = Sweep(work, grid(n=[19, 20, 100]))
    """
    bench = Bench(sweep_of(tmp_path, body))
    try:
        found = [sorted(event.trial.metrics)[1:] for event in bench.run()]
    finally:
        bench.close()
    assert found == [[], ["step__p95_ms"], ["step__p95_ms", "step__p99_ms"]]
