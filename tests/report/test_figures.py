import json
import math
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, Sweep, grid, plot, task, zipped
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.driver.job import expand
from orchestrator.plan.options import Options
from orchestrator.report import figures as figures_module
from orchestrator.report.figures import figures
from orchestrator.report.text import factor
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from tests.kit import FROZEN
from tests.report.kit import run_data_of, state_of, study, study_outcome


def marks(spec):
    """The data of every panel."""
    yield from spec.get("data", {}).get("values", ())
    for inner in [*spec.get("hconcat", ()), *spec.get("concat", ())]:
        yield from marks(inner)


def all_marks(figure):
    return [mark for picture in figure.pictures for mark in marks(picture.spec)]


def titled(run_data):
    return {figure.title: figure for figure in figures(run_data, conclude(run_data))}


values = st.none() | st.booleans() | st.integers(-2, 2000) | st.floats(-1e3, 1e3) | st.text("ab1", max_size=2)
axis = st.lists(values, min_size=1, max_size=4, unique_by=repr) | st.sampled_from([[1, 8, 64], [[1], [2, 3]]])
outcomes = st.sampled_from(
    [1.0, 1.5, 3, 1e-9, 1e12, 0, -1, math.nan, math.inf, "text", None, "oom", "pending"]
)


@given(axis, axis, st.sampled_from([[0], [1, 2], list("abcdefghijklmnopq")]), st.booleans(), st.data())
def test_any_sweep_gets_plots_and_every_mark_is_its_own_configs(a, b, c, with_baseline, data):
    table = data.draw(st.lists(outcomes, min_size=7, max_size=7))
    holes = data.draw(st.sampled_from([2, 5, 1000]))
    configs = grid(a=a, b=b, c=c).where(lambda x: x["c"] == c[0] or len(repr(x)) % holes)
    sweep = Sweep(lambda a, b, c: {}, configs, minimize="ms", baseline={"c": c[0]} if with_baseline else None)

    def outcome(config, repeat):
        value = table[sum(repr(config).encode()) % 7]
        if value in ("oom", "pending"):
            return {"status": "oom"} if value == "oom" else None
        value = value * (1 + repeat / 50) if isinstance(value, float) else value
        return {"ms": value, "peak_gb": len(repr(config)), "series": {"loss": [1.0, 0.5]}}

    run_data = run_data_of(sweep, outcome, repeats=2)
    points, shown = run_data.space.points, set()
    assert describe(conclude(run_data), run_data).headline
    for figure in figures(run_data, conclude(run_data)):
        assert figure.problem is None
        json.dumps([picture.spec for picture in figure.pictures], allow_nan=False)
        own = [mark for mark in all_marks(figure) if isinstance(mark["tip"], int)]
        if figure.title.startswith("Speedup"):
            assert Counter(mark["tip"] for mark in own) == Counter(range(len(points)))
        for mark in own if figure.title.startswith("ms") else ():
            if (value := points[mark["tip"]].value("ms")) is not None and "ink" not in mark:
                assert mark["y" if "segment" in mark else "x"] == value
                shown.add(mark["tip"])
    assert shown == {point.index for point in points if point.value("ms") is not None}


def test_a_curve_has_its_intervals_and_breaks_at_a_failure():
    sweep = Sweep(lambda n: {}, grid(n=[1, 2, 3, 4]), minimize="ms")
    run_data = run_data_of(sweep, lambda c, r: {"status": "crashed"} if c["n"] == 3 else {"ms": c["n"] + r})
    (figure,) = figures(run_data, conclude(run_data))
    rows = [result.values for result in run_data.results if result.status == "ok"]
    assert [(m["low"], m["high"]) for m in all_marks(figure)] == [(r["ms__low"], r["ms__high"]) for r in rows]
    assert [mark["segment"] for mark in all_marks(figure)] == [0, 0, 1]
    assert "crashed: at 3" in json.dumps(figure.pictures[0].spec)


def test_zipped_axes_make_one_curve_and_no_objective_still_makes_plots():
    sweep = Sweep(lambda n, m: {}, zipped(n=[1, 2, 4], m=[8, 4, 2]))
    found = titled(run_data_of(sweep, lambda c, r: {"ms": c["n"], "name": "x", "gb": 1}))
    assert list(found) == ["ms by n", "gb by n"]
    assert "n, with m in step" in json.dumps(found["ms by n"].pictures[0].spec)


def test_no_curve_joins_different_models():
    sweep = Sweep(lambda n, model: {}, zipped(n=[1, 2, 4], model=["a", "b", "c"]), minimize="ms")
    assert list(titled(run_data_of(sweep, lambda c, r: {"ms": c["n"]}))) == ["ms by model"]


def test_times_of_different_workloads_do_not_share_a_front():
    run_data = run_data_of(study(), study_outcome)
    pictures = {p.label: p for p in titled(run_data)["Pareto front of memory_gb and ms"].pictures}
    front = [
        run_data.space.points[m["tip"]] for m in marks(pictures["batch=8 length=512"].spec) if m.get("front")
    ]
    methods = sorted(point.config["method"] for point in front)
    assert (len(pictures), methods) == (10, ["base", "fast", "noisy"])  # noisy is tied with base


def test_a_series_keeps_its_spikes_and_shows_where_it_diverged():
    def outcome(config, repeat):
        losses = [1.0 + repeat**2] * 5000
        losses[1234] = 99.0 if config["mode"] == "spike" else math.nan
        return (
            {"status": "error"} if (config["mode"], repeat) == ("dies", 2) else {"series": {"loss": losses}}
        )

    figure = titled(run_data_of(Sweep(lambda mode: {}, grid(mode=["spike", "nan", "dies"])), outcome))
    spike, nan, dies = ([m for m in all_marks(figure["loss by step"]) if m["line"] == n] for n in range(3))
    assert len(spike) <= 250
    assert ({mark["y"] for mark in spike}, max(mark["high"] for mark in spike)) == ({2.0}, 99.0)
    assert ({mark["segment"] for mark in nan}, dies) == ({0, 1}, [])
    text = json.dumps(figure["loss by step"].pictures[0].spec)
    assert "NaN or infinite: nan near step 1230" in text
    assert "error: dies" in text


def test_a_declared_plot_replaces_its_automatic_twin_and_only_narrows_it():
    plots = [
        plot.curves("ms", x="length", each="batch", title="Mine"),
        plot.bars("memory_gb", only={"batch": [1, 2], "length": 128}, title="Few"),
        plot.bars("gpu__energy_j", title="Unmeasured"),
        plot.series("los", title="Typo"),
    ]
    found = titled(run_data_of(study(plots=plots), study_outcome))
    assert "ms by batch" not in found
    assert [picture.label for picture in found["Mine"].pictures] == [f"batch={2**n}" for n in range(5)]
    assert len(all_marks(found["Few"])) == 6
    assert (found["Unmeasured"].problem, found["Unmeasured"].pictures) == (None, [])
    assert "the nearest is 'loss'" in found["Typo"].problem


def test_pictures_beyond_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr(figures_module, "MOST_PICTURES", 4)
    figure = titled(run_data_of(study(), study_outcome))["Pareto front of memory_gb and ms"]
    assert (len(figure.pictures), figure.left_out) == (4, 6)


@pytest.mark.parametrize(
    ("plots", "message"),
    [
        (plot.bars("ms"), "takes a list"),
        (["ms"], "plot 1 of plots=: a plot comes from orchestrator.plot"),
        ([plot.bars("ms"), plot.bars("ms", by="metod")], "plot 2 .* nearest is 'method'"),
        ([plot.curves("ms", x="method")], "need numbers along x"),
        ([plot.heatmap(x="batch", y="batch")], "placed twice"),
        ([plot.pareto(minimize="ms")], "two different metrics"),
        ([plot.bars(["ms", "gb"])], "given as text"),
        ([plot.bars("ms", only="batch==1")], "takes a dict"),
        ([plot.beside(plot.bars("ms", each="batch"))], "each= goes on plot.beside"),
    ],
)
def test_a_bad_plot_is_refused_before_the_run(plots, message):
    with pytest.raises(BadInput, match=message):
        expand(study(plots=plots), Options.checked(), "made")


def test_plots_of_one_metric_beside_each_other_share_a_scale():
    parts = [plot.curves("ms", x="batch", only={"length": length}) for length in (128, 512)]
    run_data = run_data_of(
        study(plots=[plot.beside(*parts, title="Both")], units={"ms": "CPU ms"}), study_outcome
    )
    blocks = titled(run_data)["Both"].pictures[0].spec["hconcat"]
    left, right = (block["concat"][0]["layer"][-1]["encoding"]["y"] for block in blocks)
    assert left == right
    assert left["axis"]["title"].startswith("ms (CPU ms)")


def test_a_bar_says_a_slowdown_as_the_answer_does():
    plots = [plot.bars("speedup", only={"batch": 1, "length": 128}, title="Own")]
    figure = titled(run_data_of(study(plots=plots), study_outcome))["Own"]
    assert "2.00× slower" in {mark["text"] for mark in all_marks(figure)}


@pytest.mark.parametrize(
    ("slots", "labels"), [([1, 4], ["slots=1 (baseline)", "slots=4"]), (["a", "b"], ["a (baseline)", "b"])]
)
def test_a_row_that_is_a_number_names_its_axis(slots, labels):
    def work(slots, users): ...

    plots = [plot.bars("x", by="slots", title="Bars"), plot.heatmap(x="users", y="slots", title="Cells")]
    sweep = Sweep(
        work, grid(slots=slots, users=[1, 8]), baseline={"slots": slots[0]}, maximize="x", plots=plots
    )
    found = titled(run_data_of(sweep, lambda config, repeat: {"x": 1 + repeat}))
    for title in ("Bars", "Cells"):
        assert json.dumps(labels) in json.dumps(found[title].pictures[0].spec)


def test_efficiency_is_drawn_along_the_axis_that_it_was_judged_on():
    @task(ranks="gpus")
    def work(size: int, gpus: int): ...

    state = state_of(Sweep(work, grid(size=[1, 3], gpus=[1, 2]), maximize="x"), lambda c, r: {"x": 1 + r})
    for trial in state.history.trials.values():
        trial.columns["trial__ranks"] = trial.config["gpus"]
    run_data = RunData(Folder("nowhere"), state.plan, tables.build(state))
    figure = titled(run_data)["Scaling efficiency, if x counts the work of all ranks"]
    assert {(mark["x"], mark["y"]) for mark in all_marks(figure)} == {(1, 1), (2, 0.5)}


def test_fronts_are_of_the_declared_costs_in_each_workload():
    def outcome(config, repeat):
        own = study_outcome(config, repeat)
        return own if "status" in own else own | {"quality": len(config["method"]), "rate": 1 / own["ms"]}

    sweep = replace(study(costs={"quality": "higher", "absent": "lower"}), minimize=None, maximize="rate")
    (front,) = [one for title, one in titled(run_data_of(sweep, outcome)).items() if "Pareto" in title]
    assert (front.title, len(front.pictures)) == ("Pareto front of quality and rate", 10)
    assert front.pictures[0].label == "batch=1 length=128"
    assert front.pictures[0].sheets[0].plot.maximize == [True, True]


def test_the_serving_report_weighs_the_cache_and_keeps_its_workloads_apart():
    drawn = titled(RunData.read(Folder(FROZEN["kv-serving"])))
    assert [title for title in drawn if "Pareto" in title] == [
        "Pareto front of cache_mib_per_request and capacity_per_s"
    ]
    (picture,) = drawn["ttft_p95_ms against throughput"].pictures
    panels = picture.spec["hconcat"][0]["concat"]
    assert [len({mark["line"] for mark in marks(panel)}) for panel in panels] == [3, 3]
    short, long = (panel["layer"][-1]["encoding"]["x"]["scale"]["domain"] for panel in panels)
    assert short[1] < long[0]


def test_a_disqualified_config_looks_different_in_every_plot():
    plots = [plot.bars("ms"), plot.heatmap("ms", x="batch", y="method")]
    drawn = []
    for require in (None, "method!=fast"):
        run_data = run_data_of(study(require=require, plots=plots), study_outcome)
        drawn.append(titled(run_data))
    assert {one.pictures[0].sheets[0].plot.kind for one in drawn[1].values()} == {
        *("bars", "heatmap", "curves", "pareto", "series")
    }
    for title, figure in drawn[1].items():
        assert "may not win" in figure.caption and "may not win" not in drawn[0][title].caption
        for mark in all_marks(figure):
            if not {"x", "y"} <= mark.keys() or mark.get("text") == "oom":
                continue
            tip = mark["tip"]
            method = tip.split()[0] if isinstance(tip, str) else run_data.space.points[tip].config["method"]
            looks_out = bool(mark.get("out")) or mark.get("text", "").startswith("(")
            assert looks_out == (method == "fast"), title


def test_tied_points_stand_apart():
    sweep = Sweep(lambda m, n: {}, grid(m=list("abcdefg"), n=[1, 2]), baseline={"m": "a"}, minimize="ms")
    drawn = titled(run_data_of(sweep, lambda c, repeat: {"ms": c["n"] + repeat / 99, "peak_gb": c["n"]}))
    for title in ("ms by n", "Pareto front of peak_gb and ms"):
        dots = [mark for mark in all_marks(drawn[title]) if "x" in mark]
        assert len({(dot["x"], dot["dx"], dot["dy"]) for dot in dots}) == len(dots) == 14
    assert {mark["dy"] for mark in all_marks(drawn["ms by n"]) if "x" in mark} == {0}, (
        "a dot shows another value"
    )


def test_a_loss_of_under_two_percent_is_not_called_slower():
    plan = run_data_of(study(), study_outcome).plan
    assert [factor(speedup, plan) for speedup in (0.9999, 0.997, 0.5)] == [
        "1.000×",
        "0.997×",
        "2.00× slower",
    ]


@pytest.mark.parametrize("units", [{"ms": "ms"}, {}])
def test_an_axis_has_the_metrics_label(units):
    run_data = run_data_of(study(labels={"ms": "step time"}, units=units), study_outcome)
    assert '"title": "step time (ms)"' in json.dumps(titled(run_data)["step time by batch"].pictures[0].spec)


def test_a_plot_of_loads_has_the_metrics_labels():
    run_data = RunData.read(Folder(FROZEN["kv-serving"]))
    plan = replace(run_data.plan, labels={"ttft_p95_ms": "wait", "output_tokens_per_s": "output"})
    (picture,) = titled(replace(run_data, plan=plan))["wait against throughput"].pictures
    encoding = picture.spec["hconcat"][0]["concat"][0]["layer"][-1]["encoding"]
    assert '"output (tokens/s)"' in json.dumps(encoding["x"])
    assert '"wait (ms)"' in json.dumps(encoding["y"])
