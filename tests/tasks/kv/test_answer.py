"""The conclusions that end a run."""

import random
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, SweepStopped, grid, load
from orchestrator.analysis.study_summary import blocks
from orchestrator.cli.run import load_sweep
from orchestrator.driver.job import expand
from orchestrator.driver.session import open_session
from orchestrator.model import serving
from orchestrator.plan.options import Options
from sweeps import kv_long, kv_serving
from sweeps.kv import sweep
from tasks.kv.answer import break_even, derive, summary
from tasks.kv.retrieval import scores
from tasks.kv.retrieval.cases import TASKS
from tests.kit import FROZEN, ROOT
from tests.report.kit import finished

USUAL = {
    "overall_throughput": 100,
    "memory_peak_gb": 10,
    "cache_mib": 900,
    "time_to_first_token_ms": 50,
    "time_per_token_ms": 8,
}
RANDOM = {"model_weights": "random", "quality_kept": None}


def made(path, metrics, study=sweep, **axes):
    """A finished run of the study, whose trials gave `metrics(config)` with 0.2% of noise."""

    def outcome(config, repeat):
        own = metrics(config)
        noise = random.Random(f"{config} {repeat}")
        if "status" in own:
            return own
        return RANDOM | own | {k: own.get(k, usual) * noise.gauss(1, 0.002) for k, usual in USUAL.items()}

    folder, notices = finished(path, replace(study, grid=grid(**axes)), outcome)
    assert not notices
    return load(folder.path)


def section(text, title):
    """The rows of the table with these words in its title, each as one text."""
    (found,) = [block for block in blocks(text) if block.header and title in block.text]
    return [" ".join(filter(None, row)) for row in found.rows]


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
    assert "| knorm | random | streaming_llm |" in summary(run)
    assert section(summary(run), "breaks even") == ["1 × 256 never unclear 4"]


def test_one_workload_gets_each_methods_trade(tmp_path):
    knorm = {"overall_throughput": 150, "cache_mib": 225, "model_weights": "pretrained", "quality_kept": 0.5}
    run = made(
        tmp_path, lambda config: knorm if config["method"] == "knorm" else {}, method=["none", "knorm"]
    )
    said = section(summary(run), "speed by overall_throughput")
    assert said == ["knorm 1.50× faster 25% 50%"]


def test_the_quick_preset_is_the_example_file(tmp_path):
    def plan(name, **options):
        return open_session(load_sweep(name), Options.checked(out=tmp_path / "run", **options)).plan

    quick, file = plan("kv", quick=True), plan(str(ROOT / "examples" / "kv-cpu.yaml"))
    assert (quick.configs, quick.question) == (file.configs, file.question)
    assert quick.question.objective.metric != plan("kv").question.objective.metric
    (tmp_path / "mine.yaml").write_text("task: kv\nmaximize: prefill_throughput\n")
    assert plan(str(tmp_path / "mine.yaml"), quick=True).question.objective.metric == "prefill_throughput"


def test_the_front_needs_an_advantage_beyond_noise(tmp_path):
    methods = {
        "none": {"kl_divergence": 0},
        "random": {"overall_throughput": 101, "kl_divergence": 1},
        "knorm": {"overall_throughput": 150, "kl_divergence": 2},
        "streaming_llm": {"overall_throughput": 90, "memory_peak_gb": 5, "kl_divergence": 3},
        "mlp": {"overall_throughput": 900},
    }
    run = made(tmp_path, lambda config: methods[config["method"]], method=list(methods))
    assert [row.split()[3] for row in section(summary(run), "Front of")] == ["knorm", "none", "streaming_llm"]


def test_the_studys_front_is_the_engines_in_every_workload_of_the_example():
    run = load(FROZEN["kv"])
    fronts = {}
    for row in section(summary(run), "Front of"):
        batch, length, methods = re.match(r"(\d+) × (\d+) (\D+) \d", row).groups()
        fronts[batch, length] = set(methods.split(", "))
    assert len(fronts) == 7
    for (batch, length), methods in fronts.items():
        where = f"batch_size=={batch} and input_len=={length}"
        engines = run.pareto(where, maximize="overall_throughput", minimize="memory_peak_gb")
        assert methods == {row["method"] for row in engines}


def test_the_reports_opening_says_what_compression_cost_in_quality(tmp_path):
    def opening(name, quality):
        def metrics(config):
            if config["method"] == "none":
                return quality and quality | {"kl_divergence": 0, "passkey_accuracy": 1, "quality_kept": 1}
            return {"overall_throughput": 120} | quality

        run = made(tmp_path / name, metrics, method=["none", "random"])
        return re.search("<h1>(.*?)</section>", (run.path / "report.html").read_text(), re.S)[1]

    unknown = opening("unknown", {})
    assert "quality_kept, kl_divergence and passkey_accuracy were not measured" in unknown
    worse = opening("worse", real(0.92) | {"kl_divergence": 5.0, "passkey_accuracy": 0})
    assert "8.0% lower quality_kept than none, and a worse kl_divergence and passkey_accuracy" in worse


def real(kept):
    return {"model_weights": "pretrained", "quality_kept": kept}


@pytest.mark.parametrize("study", [sweep, kv_long.sweep], ids=["kv", "kv_long"])
def test_with_real_weights_no_winner_loses_more_than_the_limit(tmp_path, study):
    methods = {"none": (100, 1), "fp8": (120, 0.95), "knorm": (150, 0.6), "mlp": (200, None)}

    def winner(name, study, weights):
        def metrics(config):
            throughput, kept = methods[config["method"]]
            return {"overall_throughput": throughput} | (real(kept) if weights == "real" else {})

        run = made(tmp_path / name, metrics, study, method=list(methods))
        return run.conclusion().workloads[0].winner.config["method"]

    assert winner("real", study, "real") == "fp8"
    assert winner("lenient", replace(study, require="quality_kept>=0.5"), "real") == "knorm"
    assert winner("random", study, "random") == "mlp"


def test_capacity_and_quality_stand_on_one_front(tmp_path):
    methods = {"none": (1, 1), "fp8": (2, 1), "tova": (4, 0.92), "knorm": (3, 0.92), "random": (8, 0.1)}

    def outcome(config, repeat):
        capacity, kept = methods[config["method"]]
        served = dict.fromkeys(serving.METRICS, 10.0) | {"failed_requests": 0, "capacity_per_s": capacity}
        return served | real(kept)

    study = replace(kv_serving.sweep, grid=kv_serving.sweep.quick)
    folder, notices = finished(tmp_path, study, outcome, overrides={"method": list(methods)})
    (standing,) = load(folder.path).conclusion().workloads
    assert not notices and standing.winner.config["method"] == "tova"
    assert {result.config["method"] for result in standing.front} == {"fp8", "tova"}
    assert standing.worse_costs == ["quality_kept"]


def test_what_fits_only_with_compression_is_listed_and_wins_only_within_the_limit(tmp_path):
    def metrics(config):
        kept = {8: 0.95, 32: 0.2}[config["batch_size"]]
        return {"status": "oom"} if config["method"] == "none" else real(kept)

    run = made(tmp_path, metrics, method=["none", "knorm"], batch_size=[8, 32])
    assert [bool(standing.winner) for standing in run.conclusion().workloads] == [True, False]
    assert section(summary(run), "Fits only") == [f"{n} × 256 knorm 10.0 out of memory" for n in (8, 32)]
    assert [row[:7] for row in section(summary(run), "Front of")] == ["8 × 256"]


def test_the_summary_gives_each_score_its_interval_and_names_a_failed_task(tmp_path):
    def solved(*counts):
        return {task: [n < count for n in range(16)] for task, count in zip(TASKS, counts, strict=True)}

    def metrics(config):
        ours = solved(16, 12, 0) if config["method"] == "none" else solved(8, 0, 0)
        found = dict.fromkeys(scores.METRICS) | scores.metrics(solved(16, 12, 0), ours)
        return found | {"model_weights": "pretrained", "retrieval_cases": 16}

    run = made(tmp_path, metrics, method=["none", "knorm"], batch_size=[1, 2])
    assert section(summary(run), "Retrieval, with 95% intervals from 16 cases") == [
        "none 100% (81–100) 75% (51–90)",
        "knorm 50% (28–72) 0% (0–19)",
    ]
    assert "| method | multi_key | multi_value |" in summary(run)
    assert "the uncompressed model fails variable_tracking, which is not scored" in summary(run)


def test_the_long_preset_ends_at_mistrals_last_position():
    configs = expand(kv_long.sweep, Options.checked(), "kv_long").configs.values()
    assert {config["model"] for config in configs} == {"random:mistral-7b"}
    assert max(config["input_len"] + config["output_len"] for config in configs) == 32768


def test_only_a_faster_verdict_is_beneficial():
    verdicts = ["faster", "slower", "same", "unclear", None]
    rows = [derive({"speedup": 1.5, "verdict": verdict}) for verdict in verdicts]
    assert [found["is_beneficial"] for found in rows] == [True, False, False, False, False]


def test_the_summary_says_what_fits_only_with_compression(tmp_path):
    def outcome(config, repeat):
        size = config["batch_size"]
        if config["method"] == "none" and size > 1:
            return {8: {"status": "error"}, 32: {"status": "oom"}, 64: None}[size]
        return USUAL | RANDOM | {"memory_peak_gb": size}

    configs = grid(method=["none", "knorm"], batch_size=[1, 8, 32, 64])
    folder, _ = finished(tmp_path, replace(sweep, grid=configs), outcome)
    assert section(folder.summary.read_text(), "Fits only") == [
        "32 × 256 knorm 32.0 out of memory",
        "64 × 256 knorm 64.0 out of memory at a smaller size",
    ]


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
    ratio = rows["none", 1]["time_per_token_ms"] / rows["knorm", 4]["time_per_token_ms"]
    assert rows["knorm", 4]["speedup_vs_baseline"] == pytest.approx(ratio)
    assert rows["knorm", 4]["is_beneficial"] is False  # one repeat proves nothing
    assert set(run.trials["trial__start"].to_pylist()) == {"fork"}
    assert "breaks even: no method that may win" in summary(run)  # this model finds no pass key
    assert "quality_kept is 0" in rows["knorm", 4]["require__failed"]
    assert run.conclusion().workloads[0].winner.config["method"] == "none"
    assert "noise can decide the front" in summary(run)


def test_a_model_that_cannot_be_had_stops_the_sweep_before_any_trial(tmp_path):
    with pytest.raises((BadInput, SweepStopped), match="has no config"):
        sweep.run(out=tmp_path / "run", quick=True, overrides={"model": [str(tmp_path)]})
    assert not list((tmp_path / "run").glob("logs/*"))


def test_the_quick_serving_preset_has_limits_of_its_own_unless_the_user_gives_some(tmp_path):
    def limits(name="kv_serving", **options):
        return expand(load_sweep(name), Options.checked(**options), "study").question.require

    (tmp_path / "mine.yaml").write_text("task: kv_serving\nrequire: ttft_p95_ms<7\n")
    assert "tpot_p95_ms<50 " in limits() and "tpot_p95_ms<3000 " in limits(quick=True)
    assert limits(quick=True, require="ttft_p95_ms<9") == "ttft_p95_ms<9"
    assert limits(str(tmp_path / "mine.yaml"), quick=True) == "ttft_p95_ms<7"
