"""The conclusions that end a run."""

import random
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, SweepStopped, grid, load
from sweeps.kv import sweep
from tasks.kv.answer import break_even, derive, summary
from tests.kit import ROOT
from tests.report.kit import finished

USUAL = {
    "overall_throughput": 100,
    "memory_peak_gb": 10,
    "time_to_first_token_ms": 50,
    "time_per_token_ms": 8,
}


def made(path, metrics, **axes):
    """A finished run of the study, whose trials gave `metrics(config)` with 0.2% of noise."""

    def outcome(config, repeat):
        own = metrics(config)
        noise = random.Random(f"{config} {repeat}")
        return own if "status" in own else {k: v * noise.gauss(1, 0.002) for k, v in (USUAL | own).items()}

    folder, notices = finished(path, replace(sweep, grid=grid(**axes)), outcome)
    assert not notices
    return load(folder.path)


def section(text, title):
    lines = text.partition(title)[2].partition("\n\n")[0].splitlines()[1:]
    return " ".join(" ".join(lines).split())


@given(first=st.integers(1, 500), per_token=st.integers(1, 7))
def test_break_even_is_the_first_length_that_finishes_no_later(first, per_token):
    found = break_even({"time_to_first_token_ms": first, "time_per_token_ms": per_token}, USUAL, "faster")
    assert found == next(n for n in range(1, 999) if first + (n - 1) * per_token <= 50 + (n - 1) * 8)


def test_break_even_claims_nothing_from_noise(tmp_path):
    per_token = {"none": 8, "knorm": 9, "random": 7.99, "streaming_llm": 4}

    def metrics(config):
        first = 50 if config["method"] == "none" else 60
        return {"time_per_token_ms": per_token[config["method"]], "time_to_first_token_ms": first}

    run = made(tmp_path, metrics, method=list(per_token))
    assert section(summary(run), "breaks even") == "1 × 256 knorm never; random unclear; streaming_llm 4"


def test_the_front_needs_an_advantage_beyond_noise(tmp_path):
    methods = {
        "none": {"kl_divergence": 0},
        "random": {"overall_throughput": 101, "kl_divergence": 1},
        "knorm": {"overall_throughput": 150, "kl_divergence": 2},
        "streaming_llm": {"overall_throughput": 90, "memory_peak_gb": 5, "kl_divergence": 3},
        "mlp": {"overall_throughput": 900},
    }
    run = made(tmp_path, lambda config: methods[config["method"]], method=list(methods))
    assert re.findall(r"(\w+) \(", section(summary(run), "Front of")) == ["knorm", "none", "streaming_llm"]


def test_the_studys_front_is_the_engines_in_every_workload_of_the_example():
    run = load(ROOT / "examples" / "kv-h100")
    parts = re.split(r"(\d+) × (\d+)", section(summary(run), "Front of"))[1:]
    assert len(parts) == 3 * 7
    for batch, length, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        where = f"batch_size=={batch} and input_len=={length}"
        engines = run.pareto(where, maximize="overall_throughput", minimize="memory_peak_gb")
        assert set(re.findall(r"(\w+) \(", text)) == {row["method"] for row in engines}


def test_the_reports_opening_says_what_compression_cost_in_quality(tmp_path):
    def opening(name, quality):
        def metrics(config):
            if config["method"] == "none":
                return quality and {"kl_divergence": 0, "passkey_accuracy": 1}
            return {"overall_throughput": 120} | quality

        run = made(tmp_path / name, metrics, method=["none", "random"])
        return re.search("<h1>(.*)</h1>", (run.path / "report.html").read_text())[1]

    assert opening("unknown", {}).endswith("; kl_divergence and passkey_accuracy were not measured")
    ruined = opening("ruined", {"kl_divergence": 5.0, "passkey_accuracy": 0})
    assert ruined.endswith(", at a cost in kl_divergence and passkey_accuracy")


def test_only_a_faster_verdict_is_beneficial():
    verdicts = ["faster", "slower", "same", "unclear", None]
    rows = [derive({"speedup": 1.5, "verdict": verdict}) for verdict in verdicts]
    assert [found["is_beneficial"] for found in rows] == [True, False, False, False, False]


def test_the_summary_says_what_fits_only_with_compression(tmp_path):
    def outcome(config, repeat):
        size = config["batch_size"]
        if config["method"] == "none" and size > 1:
            return {8: {"status": "error"}, 32: {"status": "oom"}, 64: None}[size]
        return USUAL | {"memory_peak_gb": size}

    configs = grid(method=["none", "knorm"], batch_size=[1, 8, 32, 64])
    folder, _ = finished(tmp_path, replace(sweep, grid=configs), outcome)
    assert section(folder.summary.read_text(), "Fits only") == (
        "32 × 256 knorm 32.0 GiB 64 × 256 (inferred from a smaller baseline) knorm 64.0 GiB"
    )


@pytest.mark.slow  # starts Ray, and a launcher that imports torch and transformers
def test_the_sweep_end_to_end(tiny, tmp_path):
    axes = {"model": [tiny()], "method": ["none", "knorm", "adakv"], "engine": ["tuned"]}
    axes |= {"batch_size": [1], "input_len": [128], "output_len": [8], "passes": [1]}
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
    assert "breaks even: unclear for every method" in summary(run)
    assert "noise can decide the front" in summary(run)


def test_a_model_that_cannot_be_had_stops_the_sweep_before_any_trial(tmp_path):
    with pytest.raises((BadInput, SweepStopped), match="has no config"):
        sweep.run(out=tmp_path / "run", quick=True, overrides={"model": [str(tmp_path)]})
    assert not list((tmp_path / "run").glob("logs/*"))
