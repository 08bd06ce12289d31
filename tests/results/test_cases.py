"""Sweeps whose processes give several cases, with made-up trials in place of processes."""

import random
from contextlib import closing
from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulated_sweeps import planner_of
from orchestrator import BadInput, Sweep, grid, load
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.main import main
from orchestrator.driver.finish import finish
from orchestrator.driver.job import expand
from orchestrator.driver.run_writer import RunWriter
from orchestrator.model.output import Agreement, Output, OutputCheck
from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.model.status import Status
from orchestrator.plan.options import Options
from orchestrator.results.cases import CaseView, by_case, failed_processes
from orchestrator.results.state import RunState
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.strategies.scores import Scorer, combined
from orchestrator.subjects.command.result_file import Results
from orchestrator.subjects.command.subject import Command
from tests.kit import state_with, trial_of


def sweep_of(impls, baseline="old", **question):
    task = Command("bench {impl}", results=Results("stdout"))
    return Sweep(task, grid(impl=impls), baseline=baseline and {"impl": baseline}, **question)


def plan_of(sweep, **options):
    return expand(sweep, Options.checked(**options), "cases")


def process(plan, key, repeat, times, unit="ms"):
    """`times` has each case's time, or None for an error. Without any, the process fails."""
    if not times:
        return trial_of(plan, key, repeat, "error")
    cases = [
        Case(name, {"time": time}) if time else Case(name, status=Status.ERROR, error="it broke")
        for name, time in times.items()
    ]
    readout = Readout(cases, {"time": unit}, Objective("time", maximize=False))
    return replace(trial_of(plan, key, repeat, wall_s=1.0), readout=readout)


def swept(path, sweep, times, with_tables=True, **options):
    """Run a sweep through the planner and the journal. `times` takes the value of impl and the repeat."""
    plan, folder, noise = plan_of(sweep, **options), Folder(path), random.Random(0)
    folder.path.mkdir(exist_ok=True)
    with closing(RunWriter(folder, plan, lambda plan: folder.write_plan(plan))) as writer:
        planner = planner_of(writer.state, random.Random(0))
        while block := planner.next_block(lambda _: 1, lambda _: True):
            for spec in block.specs:
                own = times(plan.configs[spec.key]["impl"], spec.repeat)
                noisy = {name: time and time * noise.uniform(1, 1.002) for name, time in own.items()}
                writer.add(process(plan, spec.key, spec.repeat, noisy))
            planner.release(block)
    if with_tables:
        with pytest.MonkeyPatch.context() as patch:
            if with_tables != "and the report":
                patch.setattr("orchestrator.driver.finish.report", lambda *_: None)
            finish(sweep, folder, writer.state, pytest.fail)
    return load(path)


def column(run, name):
    return {(row["impl"], row["case__name"]): row[name] for row in run.rows()}


def winners(run, **question):
    standings = run.conclusion(**question).standings
    return {one.winner.config["case__name"]: one.winner.config["impl"] for one in standings}


TIMES = {"old": {"a": 10, "b": 1000}, "new": {"a": 5, "b": 2000}, "broken": {}}


def test_each_case_has_its_own_verdict_and_a_failure_is_one_row(tmp_path, capsys):
    run = swept(tmp_path, sweep_of(list(TIMES)), lambda impl, _: TIMES[impl], "and the report")
    assert column(run, "verdict") == {
        ("old", "a"): None,
        ("new", "a"): "faster",
        ("old", "b"): None,
        ("new", "b"): "slower",
        ("broken", None): None,
    }
    assert len(set(column(run, "config__id").values())) == 5
    assert winners(run) == winners(run, minimize="time") == {"a": "new", "b": "old"}
    assert winners(run, where="case__name==b") == {"b": "old"}
    assert [[r.config["impl"] for r in one.failed] for one in run.conclusion().workloads] == [["broken"]] * 2
    shared = run.trials.group_by("trial__process").aggregate([("trial__id", "count_distinct")])
    assert sorted(shared["trial__id_count_distinct"].to_pylist())[:3] == [1, 2, 2]
    page = (tmp_path / "report.html").read_text()
    assert "case__name=b" in page and "case__name=None" not in page
    assert main(["show", str(tmp_path)]) == 0
    assert "time (ms)" in capsys.readouterr().out


def test_a_folder_reads_the_same_from_its_tables_and_from_its_journal(tmp_path):
    rows = swept(tmp_path, sweep_of(list(TIMES)), lambda impl, _: TIMES[impl]).rows()
    folder = Folder(tmp_path)
    assert (
        tables.check_journal(folder, RunWriter(folder, plan_of(sweep_of(["old"])), print).state.history) == 0
    )
    folder.journal.rename(tmp_path / "aside")
    assert (load(tmp_path).rows(), winners(load(tmp_path))) == (rows, {"a": "new", "b": "old"})
    (tmp_path / "aside").rename(folder.journal)
    (tmp_path / "results.parquet").unlink()
    assert load(tmp_path).rows() == rows


def test_a_resume_runs_only_the_missing_processes(tmp_path):
    swept(tmp_path, sweep_of(["old"]), lambda impl, _: TIMES[impl], repeats=2)
    run = swept(tmp_path, sweep_of(["old", "new"]), lambda impl, _: TIMES[impl], repeats=3)
    assert (set(column(run, "repeats").values()), run.trials.num_rows) == ({3}, 12)


@pytest.mark.parametrize("options", [{}, {"best": True}, {"repeats": 4}])
@pytest.mark.parametrize("baseline", ["old", None])
def test_a_case_that_is_lacking_or_broken_cannot_win(tmp_path, baseline, options):
    def times(impl, repeat):
        if impl == "old":
            return dict.fromkeys(["fine", "never", "once missing", "once broken"], 10)
        own = {"fine": 1, "once missing": 1, "once broken": None if repeat == 2 else 1}
        return {name: time for name, time in own.items() if (name, repeat) != ("once missing", 0)}

    run = swept(tmp_path, sweep_of(["old", "new"], baseline), times, **options)
    assert winners(run) == {"fine": "new", "never": "old", "once missing": "old", "once broken": "old"}
    statuses = column(run, "status")
    assert statuses["new", "once missing"] == statuses["new", "once broken"] == "error"
    assert statuses.get(("new", "never")) == ("unsupported" if baseline else None)


def test_without_its_baseline_a_case_is_still_ranked_on_its_own(tmp_path):
    run = swept(tmp_path, sweep_of(list(TIMES), "broken"), lambda impl, _: TIMES[impl])
    assert winners(run) == {"a": "new", "b": "old"}
    assert column(run, "speedup__note")["new", "a"].startswith("its baseline is error")


def test_without_a_baseline_the_answer_counts_cases(tmp_path):
    run = swept(
        tmp_path, sweep_of(["old", "new"], None), lambda i, _: TIMES[i] | {"c": len(TIMES) + (i == "old")}
    )
    headline = describe(run.conclusion(), RunData.read(Folder(tmp_path))).headline
    assert headline.startswith("With case__name=a or case__name=c, impl=new has the lowest time.")


def test_a_case_that_only_one_config_reports_is_no_win(tmp_path):
    cases = {"old": {"a": 2.0, "b": 1.0, "c": 1.0}, "new": {"a": 1.0}}
    run = swept(tmp_path, sweep_of(list(cases), None), lambda impl, _: cases[impl])
    headline = describe(run.conclusion(), RunData.read(Folder(tmp_path))).headline
    assert headline.endswith("there is only one config to rank") and "a, impl=new has the lowest" in headline


def test_one_noisy_case_keeps_its_process_repeating(tmp_path):
    def times(impl, repeat):
        return {"steady": 10, "noisy": 10 + (impl == "noisy") * (-1) ** repeat * 0.3}

    repeats = column(swept(tmp_path, sweep_of(["old", "steady", "noisy"]), times), "repeats")
    assert repeats["noisy", "steady"] == repeats["noisy", "noisy"] > repeats["steady", "noisy"]


def test_each_case_has_its_own_race(tmp_path):
    times = TIMES | {"slow": {"a": 50, "b": 9000}}
    run = swept(tmp_path, sweep_of(["old", "new", "slow"], None), lambda impl, _: times[impl], best=True)
    roles, repeats = column(run, "best__role"), column(run, "repeats")
    assert [row for row, role in roles.items() if role == "winner"] == [("new", "a"), ("old", "b")]
    assert repeats["slow", "a"] < repeats["new", "a"]


def test_compare_sees_a_process_that_has_stopped_giving_cases(tmp_path):
    sweep = sweep_of(["old", "new"])
    old = swept(tmp_path / "old", sweep, lambda impl, _: TIMES[impl])
    new = swept(tmp_path / "new", sweep, lambda impl, _: {"a": 10, "b": 3000} if impl == "old" else {})
    changes = {(row["impl"], row["case__name"]): row["compare__regression"] for row in new.compare(old)}
    assert changes == {("old", "a"): False, ("old", "b"): True, ("new", "a"): True, ("new", "b"): True}
    assert main(["compare", str(old.path), str(new.path)]) == 3
    assert not any(row["compare__regression"] for row in old.compare(new))


def test_units_are_converted_and_never_mixed(tmp_path):
    sweep = sweep_of(["old", "new", "odd"], units={"time": "us"})
    plan = plan_of(sweep, repeats=1)
    given = zip(plan.configs, [(1.2, "msec"), (600, "usec"), (3, "MB")], strict=True)
    state = state_with(plan, [process(plan, key, 0, {"a": time}, unit) for key, (time, unit) in given])
    rows = tables.build(by_case(state)).results.to_pylist()
    assert [(row["time"], row["status"]) for row in rows] == [(1200, "ok"), (600, "ok"), (None, "error")]

    in_ms = swept(tmp_path / "ms", sweep_of(["old"]), lambda impl, _: TIMES[impl])
    in_us = swept(tmp_path / "us", sweep_of(["old"], units={"time": "us"}), lambda impl, _: TIMES[impl])
    with pytest.raises(BadInput, match="in ms in the old run and in us"):
        in_us.compare(in_ms)


@pytest.mark.parametrize(("require", "unmet"), [(None, [False, True]), ("failed<5", [False, False])])
def test_failed_requests_disqualify_unless_the_sweep_allows_them(require, unmet):
    plan = plan_of(sweep_of(["old", "new"], require=require), repeats=1)
    old, new = (
        trial_of(plan, key, 0, wall_s=1, failed=n) for key, n in zip(plan.configs, [0, 3], strict=True)
    )
    state = state_with(plan, [old, replace(new, readout=Readout(require="failed==0"))])
    assert [bool(why) for why in tables.build(by_case(state)).results["require__failed"].to_pylist()] == unmet


def test_what_holds_for_a_process_holds_for_its_cases():
    plan = plan_of(sweep_of(["old", "new"]), repeats=1)
    old, new = (
        replace(process(plan, key, 0, {"a": 1, "b": 4}), outputs={"file": Output(key, "bytes")})
        for key in plan.configs
    )
    state = state_with(plan, [old, replace(new, columns={"trial__process": "server"})])
    state.add_check(OutputCheck(new.id, old.key, Agreement.DIFFERS, "it differs"))
    built = tables.build(by_case(state))
    assert built.results["status"].to_pylist() == ["ok", "wrong"] * 2
    assert built.trials["trial__process"].to_pylist() == [old.id, old.id, "server", "server"]
    assert [trial.id for trial in failed_processes(state)] == [new.id]
    view = CaseView(state)
    scorer = Scorer(view.current())
    found = [combined(list(scorer.of(view.keys_of(key)).values())) for key in plan.configs]
    assert [score.value for score in found] == [pytest.approx(2), float("inf")]


STEP = st.tuples(
    st.integers(0, 1),
    st.integers(0, 2),
    st.dictionaries(st.sampled_from("ab"), st.sampled_from([None, 1, 2])),
)


@given(st.lists(STEP, max_size=12))
def test_following_a_run_gives_what_reading_it_afresh_does(steps):
    plan = plan_of(sweep_of(["old", "new"]))
    state = RunState(plan)
    view = CaseView(state)
    for index, repeat, times in steps:
        key = list(plan.configs)[index]
        if earlier := state.counted(key).get(repeat):
            state.exclude(earlier, "again")
        else:
            state.add(process(plan, key, repeat, times))
        followed, fresh = view.current(), by_case(state)
        assert followed.plan == fresh.plan
        assert all(followed.counted(key) == fresh.counted(key) for key in fresh.plan.configs)


def test_a_process_that_broke_is_in_the_history_of_each_of_its_cases(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("orchestrator.analysis.history.began", lambda run: days[run.folder.path.name])
    days = {"first": datetime(2027, 1, 1), "second": datetime(2027, 1, 2)}
    sweep = sweep_of(["old", "new"])
    swept(tmp_path / "first", sweep, lambda impl, repeat: {"sort": 1, "scan": 2}, repeats=2)
    swept(tmp_path / "second", sweep, lambda impl, repeat: {}, repeats=2)
    assert main(["history", *(str(tmp_path / day) for day in days), "--out", str(tmp_path / "h.html")]) == 0
    printed = capsys.readouterr().out
    assert printed.count("It broke at second (2027-01-02") == 4 and "3 more configs broke too" in printed
    assert printed.count("=scan: ") == 2
