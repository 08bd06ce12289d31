import csv

import numpy as np
import pytest

from orchestrator import Sweep, grid
from tasks.cinn import train
from tests.kit import on_a_slot

pytestmark = pytest.mark.slow  # needs Paddle's environment
SHORT = grid(seq_len=[16], batch_size=[3], steps=[30], learning_rate=[1e-3])
CHANGES = {
    "seed": 7,
    "dropout": 0.3,
    "weight_decay": 5.0,
    "learning_rate": 1e30,
    "precision": "bf16",
    "log_every": 7,
}


@pytest.fixture(scope="module")
def finished(paddle_python, tiny):
    """Finds a real trial by its family, its mode and the one axis that differs from the others'."""
    names = {family: f"random:{folder}" for family, folder in tiny.items()}
    configs = grid(model=list(names.values()), mode=["eager", "static"]) * SHORT
    usual = next(iter(configs)) | {"model": names["bert"], "mode": "eager"}
    extra = [{axis: value} for axis, value in CHANGES.items()]
    extra += [{"mode": mode, "prim_all": False} for mode in ("static", "cinn")]
    for change in [*extra, {"mode": "cinn"}, {"precision": "tf32"}]:
        configs += grid(**{axis: [value] for axis, value in (usual | change).items()})
    events = on_a_slot(Sweep(train, configs))

    def find(family="bert", mode="eager", **change):
        wanted = events[0].trial.config | {"model": names[family], "mode": mode} | change
        return next(event for event in events if event.trial.config == wanted)

    return find


def series(event, name):
    return np.array(next(found["values"] for found in event.trial.samples if found["name"] == name))


@pytest.mark.parametrize("family", ["ernie", "bert", "gpt"])
def test_static_learns_what_eager_learns(finished, family):
    eager, static = finished(family), finished(family, "static")
    assert (eager.trial.error, static.trial.error) == (None, None)
    ours, theirs = static.trial.metrics, eager.trial.metrics
    assert ours["start_digest"] == theirs["start_digest"]
    np.testing.assert_allclose(series(static, "loss"), series(eager, "loss"), atol=1e-4)
    assert theirs["last_loss"] < 0.8 * theirs["first_loss"]
    assert (theirs["compile_s"], theirs["graph_operators"], ours["cinn_kernels"]) == (0, None, 0)
    assert ours["compile_s"] > 0 and ours["graph_operators"] > 100


def test_the_metrics_and_the_csv_come_from_the_series(finished):
    event = finished(mode="static")
    metrics, times, losses = event.trial.metrics, series(event, "step_time_ms"), series(event, "loss")
    steady = sorted(times[10:])
    assert len(times) == len(losses) == 30
    assert metrics["mean_ms"] == pytest.approx(sum(steady) / 20)
    assert (metrics["p50_ms"], metrics["p95_ms"]) == (steady[9], steady[18])
    assert metrics["steps_per_s"] == pytest.approx(20e3 / sum(steady))
    assert metrics["warmup_s"] == pytest.approx(sum(times[:10]) / 1e3)
    assert (metrics["first_loss"], metrics["last_loss"]) == (losses[0], losses[-1])
    # Weights, gradients and AdamW's two moments.
    assert 1 < metrics["memory_peak_gb"] * 2**30 / (16 * metrics["parameters"]) < 20

    ((name, content),) = event.artifacts.items()
    header, *rows = csv.reader(content.decode().splitlines())
    assert name.endswith("-static.csv") and header == ["step", "loss", "step_time_ms"]
    np.testing.assert_array_equal(np.array(rows, float).T, [range(1, 31), losses, times])


@pytest.mark.parametrize("axis", ["seed", "dropout", "weight_decay"])
def test_each_setting_reaches_the_training(finished, axis):
    usual, changed = finished(), finished(**{axis: CHANGES[axis]})
    assert abs(series(usual, "loss") - series(changed, "loss")).max() > 1e-3
    same_start = usual.trial.metrics["start_digest"] == changed.trial.metrics["start_digest"]
    assert same_start == (axis != "seed")


def test_the_prim_flag_is_set_before_the_import_and_recorded(finished):
    split, whole = (finished(mode="static", prim_all=on).trial.metrics for on in (True, False))
    assert "FLAGS_prim_all=true" in split["paddle_flags"] and "FLAGS_prim_all=false" in whole["paddle_flags"]
    assert split["graph_operators"] > 1.3 * whole["graph_operators"]


def test_the_log_interval_is_the_users(finished):
    lines = [line for line in finished(log_every=7).log.decode().splitlines() if line.startswith("step ")]
    assert [line.partition("/")[0] for line in lines] == [f"step {n}" for n in (7, 14, 21, 28, 30)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"mode": "cinn"}, ["no CINN", "python -m tasks.cinn.setup --gpu"]),
        ({"mode": "cinn", "prim_all": False}, ["turns prim_all on", "prim_all=true"]),
        ({"precision": "bf16"}, ["asked for bf16", "in fp32 on cpu"]),
        ({"precision": "tf32"}, ["asked for tf32", "in fp32 on cpu"]),
    ],
)
def test_what_paddle_would_replace_is_never_timed(finished, change, words):
    trial = finished(**change).trial
    assert (trial.status, trial.metrics, trial.samples) == ("unsupported", {}, [])
    assert all(word in trial.error for word in words)


def test_divergence_is_an_error_that_keeps_its_curve(finished):
    event = finished(learning_rate=1e30)
    assert event.trial.status == "error" and "training diverged" in event.trial.error
    assert not np.isfinite(series(event, "loss")[-1])


def test_a_cpu_build_is_never_timed_under_a_gpus_name(paddle_python, tiny):
    (event,) = on_a_slot(Sweep(train, grid(model=[f"random:{tiny['bert']}"]) * SHORT), visible="0")
    assert event.trial.status == "unsupported" and "this build of Paddle is for the CPU" in event.trial.error
