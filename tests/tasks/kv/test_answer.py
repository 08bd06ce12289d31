"""The conclusions that end a run."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, SweepStopped
from sweeps.kv import sweep
from tasks.kv.answer import break_even, derive, front, summary


def row(method="none", batch_size=1, status="ok", noise=0.01, **metrics):
    usual = {"overall_throughput": 100, "memory_peak_gb": 10, "time_to_first_token_ms": 50}
    found = {"method": method, "batch_size": batch_size, "input_len": 256, "status": status}
    found |= {"config__id": f"{method}{batch_size}", "config__baseline": f"none{batch_size}"}
    for name, value in (usual | {"time_per_token_ms": 8} | metrics).items():
        found[name] = value
        if noise is not None:
            found |= {f"{name}__low": value * (1 - noise), f"{name}__high": value * (1 + noise)}
    return found


@given(first=st.integers(1, 500), per_token=st.integers(1, 7))
def test_break_even_is_the_first_length_that_finishes_no_later(first, per_token):
    found = break_even(row(time_to_first_token_ms=first, time_per_token_ms=per_token), row())
    assert found == next(n for n in range(1, 999) if first + (n - 1) * per_token <= 50 + (n - 1) * 8)


def test_break_even_claims_nothing_from_noise():
    assert break_even(row(time_per_token_ms=9), row()) == "never"
    assert break_even(row(time_per_token_ms=7.9), row()) == "unclear"
    assert break_even(row(time_per_token_ms=4, noise=None), row(noise=None)) == "unclear"


def test_the_front_needs_an_advantage_beyond_noise():
    rows = [
        row("none", kl_divergence=0),
        row("lucky", overall_throughput=101, kl_divergence=1),
        row("fast", overall_throughput=150, kl_divergence=2),
        row("small", overall_throughput=90, memory_peak_gb=5, kl_divergence=3),
        row("unjudged", overall_throughput=900),
    ]
    assert [found["method"] for found in front(rows)] == ["fast", "none", "small"]


def test_only_a_faster_verdict_is_beneficial():
    verdicts = ["faster", "slower", "same", "unclear", None]
    rows = [derive({"speedup": 1.5, "verdict": verdict}) for verdict in verdicts]
    assert [found["is_beneficial"] for found in rows] == [True, False, False, False, False]


def test_the_summary_says_what_fits_only_with_compression():
    rows = [row("knorm", size, memory_peak_gb=size) for size in (1, 8, 32, 64)]
    rows += [row(), row("none", 8, "error"), row("none", 32, "oom"), row("none", 64, "skipped")]
    text = summary(SimpleNamespace(rows=lambda: rows))
    lines = text.partition("Fits only")[2].partition("\n\n")[0].splitlines()[1:]
    assert [" ".join(line.split()) for line in lines] == [
        "32 × 256 knorm 32.0 GiB",
        "64 × 256 (inferred from a smaller baseline) knorm 64.0 GiB",
    ]


def test_the_sweep_end_to_end(tiny, tmp_path):
    axes = {"model": [tiny()], "method": ["none", "knorm", "adakv"], "engine": ["tuned"]}
    run = sweep.run(out=tmp_path, quick=True, repeats=1, overrides=axes | {"compression_factor": [2, 4]})
    rows = {(found["method"], found["compression_factor"]): found for found in run.rows()}
    assert {key: (found["status"], found["compressed_kv_len"]) for key, found in rows.items()} == {
        ("none", 1): ("ok", 128),
        ("knorm", 2): ("ok", 64),
        ("knorm", 4): ("ok", 32),
        ("adakv", 2): ("unsupported", None),
        ("adakv", 4): ("unsupported", None),
    }
    ratio = rows["knorm", 4]["overall_throughput"] / rows["none", 1]["overall_throughput"]
    assert rows["knorm", 4]["speedup_vs_baseline"] == pytest.approx(ratio)
    assert rows["knorm", 4]["is_beneficial"] is False  # one repeat proves nothing
    assert set(run.trials["trial__start"].to_pylist()) == {"fork"}
    assert "knorm compression_factor=4.0 unclear" in summary(run)
    assert "noise can decide the front" in summary(run)


def test_a_model_that_cannot_be_had_stops_the_sweep_before_any_trial(tmp_path):
    with pytest.raises((BadInput, SweepStopped), match="has no config"):
        sweep.run(out=tmp_path / "run", quick=True, overrides={"model": [str(tmp_path)]})
    assert not list((tmp_path / "run").glob("logs/*"))
