"""`flops=` and `bytes=`: their arithmetic, and real processes on a CPU."""

import json
import math
import os
import venv
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.local_cluster import LocalCluster
from orchestrator import Sweep, grid, load, measure
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.run_data import RunData
from orchestrator.measure.roofline import ArrayFacts, first_array
from orchestrator.model.roofline import Peaks, Work, rates
from orchestrator.report import export
from orchestrator.report.figures import figures
from orchestrator.slot.peaks import PeakMeter
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.store.results import result_rows
from tests.kit import Bench, command_sweep, job_of, raysweep, state_with, sweep_of, trial_of, write_sweep

CARD = Peaks("card", {"float32": 50, "bfloat16": 800, "float8": 1500}, 3000, 9000, 50_000_000, 2)


def on_card(**fields):
    return Work(**{"name": "t", "ms": 1.0, "dtype": "bfloat16", "gpus": 1, "peaks": CARD} | fields)


@pytest.mark.parametrize("amount", [0, -1, math.nan, math.inf, "8", True, [1]])
@pytest.mark.parametrize("argument", ["flops", "bytes"])
def test_a_bad_amount_is_refused_before_any_call(argument, amount):
    with pytest.raises((TypeError, ValueError), match=argument):
        measure.time(pytest.fail, **{argument: amount})


def test_the_first_array_of_a_nest():
    nest = (3, {"a": [None, torch.zeros(4, dtype=torch.bfloat16)]}, np.zeros(1))
    assert first_array(nest) == ArrayFacts("bfloat16", 8)
    assert first_array(np.zeros(3, "int8")) == ArrayFacts("int8", 3)
    for sparse in (torch.eye(2).to_sparse(), torch.eye(2).to_sparse_csr()):
        assert first_array(sparse).dtype == "float32"
    circle = []
    circle.append(circle)
    assert first_array(circle) is None


@given(st.floats(1, 1e15), st.floats(1, 1e12), st.floats(1e-4, 1e4), st.integers(1, 8))
def test_the_share_is_the_rate_over_the_lower_roof(flops, moved, ms, gpus):
    found = rates([on_card(flops=flops, bytes=moved, ms=ms, gpus=gpus)])
    attained, roof = flops / (ms / 1e3), gpus * min(800e12, flops / moved * 3000e9)
    expected = {"t__tflops": attained / 1e12, "t__gb_per_s": moved / ms / 1e6, "t__roofline": attained / roof}
    assert found == pytest.approx(expected)


def test_one_amount_has_one_roof_and_one_name_has_totals():
    assert rates([on_card(flops=400e9, dtype="float32")]) == {"t__tflops": 400, "t__roofline": 8}
    assert rates([on_card(flops=750e9, dtype="float8_e5m2")])["t__roofline"] == 0.5
    assert rates([on_card(bytes=1.5e9, dtype=None)]) == {"t__gb_per_s": 1500, "t__roofline": 0.5}
    assert rates([on_card(flops=800e9), on_card(flops=800e9, ms=3)]) == {"t__tflops": 400, "t__roofline": 0.5}
    whole = on_card(flops=1e9, dtype="int64")
    assert rates([whole]) == {"t__tflops": 1} and "no peak was measured for int64" in whole.why_no_share()


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"flops": 1e9, "dtype": "float32"}, 3000e3),
        ({"flops": 1e9, "dtype": None, "gpus": 4}, 12000e3),
        ({"bytes": 1e7}, 18000),
        ({"bytes": 1e7, "is_flushed": True}, 12000),
        ({"bytes": 1e8}, 12000),  # half of it may be in the cache
        ({"bytes": 5e9}, 6000 / 0.99),
        ({"bytes": 5e9, "array_bytes": 10**7}, 18000),  # many passes over little data
    ],
)
def test_the_limit_in_billions_a_second(fields, limit):
    ms = (fields.get("flops") or fields["bytes"]) / limit / 1e6
    assert on_card(**fields, ms=1.01 * ms).fault() is None
    assert "the work was not done" in on_card(**fields, ms=0.99 * ms).fault()
    assert on_card(**fields, ms=0).fault()


def test_the_reason_has_both_figures():
    reason = on_card(flops=4e12).fault()
    assert "4,000 TFLOP/s, over 2× the 1,500 TFLOP/s" in reason and "flops= is too large" in reason


def test_the_first_peaks_of_a_run_judge_all_its_trials():
    plan = job_of(Sweep(lambda n: {}, grid(n=[1]))).plan
    later = on_card(bytes=3e9, peaks=replace(CARD, memory_gb_per_s=2000))
    trial = replace(trial_of(plan, *plan.configs, 0, **rates([later])), work=[later])
    known = {}
    assert trial.with_peaks(known).metrics["t__roofline"] == 1.5 and known == {"card": later.peaks}
    assert trial.with_peaks({"card": CARD}).metrics["t__roofline"] == 1


WAYS = """
    import numpy as np

    np.dot = np.negative = None  # the peaks' process must not have imported this

    def work(way: str):
        a, b = np.random.rand(2, 256, 256).astype("float32")
        small, answer = np.ones(8000), a @ b
        flops, moved = 2 * 256**3, 3 * a.nbytes
        fn, amounts = {
            "product": (lambda: a @ b, dict(flops=flops, bytes=moved)),
            "idle": (lambda: answer, dict(flops=1000 * flops, bytes=moved)),
            "unmoved": (lambda: answer, dict(bytes=1e12)),
            "cached": (small.copy, dict(bytes=2 * small.nbytes)),
            "no array": (lambda: float((a @ b)[0, 0]), dict(flops=flops)),
            "fresh": (lambda x: (x @ x).argmax(), dict(flops=flops, inputs=lambda: (a.astype("float64"),))),
            "plain": (lambda: a @ b, {}),
        }[way]
        measure.output(answer)
        return {"ms": measure.time(fn, warmup=2, samples=9, **amounts)}

    sweep = Sweep(work, grid(way=WAYS), baseline={"way": WAYS[0]}, maximize="time__tflops", **MORE)
"""


def ways(*names, **more):
    return WAYS.replace("WAYS", repr(list(names))).replace("MORE", repr(more))


@pytest.fixture
def measurements(monkeypatch):
    """What each process for the peaks was asked. They use numpy, which is quick to import."""
    calls, real = [], PeakMeter._measure
    monkeypatch.setattr("orchestrator.slot.peaks.ON_CPU", ["numpy"])
    monkeypatch.setattr(PeakMeter, "_measure", lambda *given: calls.append(given[-1]) or real(*given))
    return calls


def test_rates_shares_and_impossible_rates(tmp_path, measurements):
    sweep = sweep_of(tmp_path, ways("idle", "product", "unmoved", "cached", "no array", "plain"))
    with closing(Bench(sweep, repeats=1)) as bench:
        list(bench.run())
    rows = {row["way"]: row for row in result_rows(bench.state)}
    trials = {trial.config["way"]: trial for trial in bench.state.history.trials.values()}
    assert len(measurements) == 1
    assert [way for way, row in rows.items() if row["status"] != "ok"] == ["idle", "unmoved"]
    assert rows["idle"]["status"] == "wrong" and "flops= is too large" in rows["idle"]["error"]
    assert rows["unmoved"]["status"] == "wrong" and "bytes= is too large" in rows["unmoved"]["error"]

    product, peaks = rows["product"], trials["product"].work[0].peaks
    assert product["output__checked"] == 1
    assert product["time__tflops"] == pytest.approx(2 * 256**3 / product["ms"] / 1e9)
    assert product["time__gb_per_s"] == pytest.approx(12 * 256**2 / product["ms"] / 1e6)
    assert product["time__roofline"] == pytest.approx(product["time__tflops"] / peaks.tflops["float32"])
    assert 0.05 < product["time__roofline"] < 5
    assert "time__roofline" in rows["cached"] and "time__tflops" not in rows["cached"]
    assert "time__roofline" not in rows["no array"] and "hold an array" in " ".join(
        trials["no array"].warnings
    )
    assert list(trials["plain"].metrics) == ["ms"]


def test_the_first_input_chooses_the_peak(tmp_path, measurements):
    with closing(Bench(sweep_of(tmp_path, ways("fresh")), repeats=1)) as bench:
        (event,) = bench.run()
    metrics, peaks = event.trial.metrics, event.trial.work[0].peaks
    assert metrics["time__roofline"] == pytest.approx(metrics["time__tflops"] / peaks.tflops["float64"])


def test_nothing_is_measured_without_an_amount(tmp_path, measurements):
    with closing(Bench(sweep_of(tmp_path, ways("plain")), repeats=1)) as bench:
        assert [event.trial.status for event in bench.run()] == ["ok"] and not measurements


def test_a_command_gets_rates_and_slots_of_a_node_share_the_peaks(tmp_path, measurements):
    (tmp_path / "b.py").write_text(
        "from orchestrator import measure\nmeasure.time(bytes(9999).upper, name='up', bytes=9999, samples=3)"
    )
    sweep = command_sweep(tmp_path, "python b.py", question={"maximize": "up__gb_per_s"})
    with closing(Bench(sweep)) as bench, closing(type(bench.slot)(bench.job.settings, "", 1)) as other:
        (first,) = bench.run()
        own, bench.slot = bench.slot, other
        (second,) = bench.run(repeat=1)
        bench.slot = own
    assert first.trial.status == "ok" and first.trial.metrics["up__roofline"] > 0
    assert len(measurements) == 1 and first.trial.work[0].peaks == second.trial.work[0].peaks


def test_with_ranks_the_work_is_rank_zeros(tmp_path, measurements):
    body = """
        @task(gpus=0, ranks=2)
        def work():
            moved = 9999 * (1 + int(os.environ["RANK"]))
            return {"ms": measure.time(bytes(moved).upper, bytes=moved, warmup=1, samples=3)}

        sweep = Sweep(work, grid())
    """
    with closing(Bench(sweep_of(tmp_path, body))) as bench:
        bench.reserved = replace(bench.reserved, cpus=None, ranks=2, layout=(2,))
        (event,) = bench.run()
    metrics = event.trial.metrics
    assert (
        metrics["time__gb_per_s"] == pytest.approx(9999 / metrics["ms"] / 1e6) and metrics["time__roofline"]
    )


def test_without_a_library_the_rates_remain(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "bare")
    body = f"""
        @task(python="{tmp_path}/bare/bin/python")
        def work():
            return {{"ms": measure.time(lambda: None, bytes=1e15, samples=3)}}

        sweep = Sweep(work, grid())
    """
    with closing(Bench(sweep_of(tmp_path, body))) as bench:
        (event,) = bench.run()
    assert list(event.trial.metrics) == ["ms", "time__gb_per_s"]
    assert "needs torch or numpy" in " ".join(event.trial.warnings)


def drawn_run(**amounts):
    configs = grid(impl=["torch", "triton", "idle"], dtype=["float32", "bfloat16"], n=[128, 1024, 8192])
    sweep = Sweep(lambda impl, dtype, n: {}, configs, baseline={"impl": "torch"}, minimize="ms")
    plan, trials = job_of(sweep, repeats=3).plan, []
    for key, config in plan.configs.items():
        n, share = config["n"], {"torch": 0.8, "triton": 0.4, "idle": 5}[config["impl"]]
        size = {"float32": 4, "bfloat16": 2}[config["dtype"]]
        work = on_card(**{"flops": 2 * n**3, "bytes": 3 * size * n**2, "dtype": config["dtype"]} | amounts)
        for repeat in range(3):
            timed = replace(work, ms=work.least_ms() / share * (1 + repeat / 20))
            trials.append(replace(trial_of(plan, key, repeat, ms=timed.ms, **rates([timed])), work=[timed]))
    run_data = RunData(Folder("nowhere"), plan, tables.build(state_with(plan, trials)))
    return {figure.title: figure for figure in figures(run_data, conclude(run_data))}


def test_the_report_draws_roofs_and_points():
    (picture,) = drawn_run()["Roofline of t"].pictures
    marks = picture.spec["hconcat"][0]["hconcat"][0]["data"]["values"]
    dots = [mark for mark in marks if "tip" in mark]
    assert len(dots) == 18 and {round(dot["x"]) for dot in dots if dot["out"]} == {341, 2731}
    assert {round(dot["x"]) for dot in dots} == {round(n / k) for n in (128, 1024, 8192) for k in (3, 6)}
    svg = export.svg(picture.spec)
    assert all(text in svg for text in ("float32: 50 TFLOP/s", "bfloat16: 800 TFLOP/s", "memory: 3,000 GB/s"))
    assert "float8" not in svg
    assert any(title.startswith("t__roofline by") for title in drawn_run(bytes=None))


@pytest.mark.slow
def test_a_sweep_shows_its_rates_and_a_resume_keeps_its_peaks(tmp_path):
    body = ways("product", "idle", require="time__roofline>0.001")
    file, out = write_sweep(tmp_path, body), tmp_path / "run"
    with LocalCluster() as cluster:
        cluster.head(gpus=0, cpus=1)
        for repeats in (1, 3):
            env = os.environ | cluster.env | {"COLUMNS": "250"}
            done = raysweep("run", file, "--repeats", repeats, "--out", out, env=env)
    assert "wrong: way=idle: time ran at" in done.stdout, done.stdout + done.stderr
    assert "time__tflops (TFLOP/s)" in done.stdout and "time__roofline" in done.stdout
    assert "Roofline of time" in (out / "report.html").read_text()
    (best,) = load(out).best()
    assert best["way"] == "product" and best["time__roofline__low"] < best["time__roofline__high"]
    texts = tables.read(Folder(out)).trials["trial__work"].to_pylist()
    assert len(texts) == 4 and len({json.dumps(json.loads(text)[0]["peaks"]) for text in texts}) == 1
