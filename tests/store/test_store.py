import json
import math
from dataclasses import asdict, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, Sweep, grid
from orchestrator.driver.job import expand
from orchestrator.model.trial import Exclusion
from orchestrator.plan.options import Options
from orchestrator.store import journal, tables
from orchestrator.store.folder import Folder
from scripts import schema
from tests.kit import state_with, trial_of

SWEEP = Sweep(lambda mode: {}, grid(mode=["a", "b"]), baseline={"mode": "a"}, minimize="ms")
PLAN = expand(SWEEP, Options.checked(repeats=3), "test")
A, B = PLAN.configs
scalars = st.none() | st.booleans() | st.integers(-(2**63) + 1, 2**63 - 1) | st.floats() | st.text(max_size=3)


def built(trials):
    state = state_with(PLAN, trials)
    return tables.build(state)


def series(key, *values):
    return [trial_of(PLAN, key, repeat, ms=value) for repeat, value in enumerate(values)]


def test_a_journal_torn_anywhere_keeps_its_whole_lines_and_can_grow(tmp_path):
    path, trials = tmp_path / "journal", series(A, 1.0, math.inf, 3.0)
    writer = journal.Journal(path, 0)
    writer.add(trials[0])
    writer.add(trials[1])
    writer.close()
    whole = path.read_bytes()
    for cut in range(0, len(whole), 17):
        path.write_bytes(whole[:cut])
        history, size = journal.read(path)
        kept = list(history.trials.values())
        writer = journal.Journal(path, size)
        writer.add(trials[2])
        writer.close()
        assert kept == trials[: whole[:cut].count(b"\n")]
        assert list(journal.read(path)[0].trials.values()) == [*kept, trials[2]]


def test_the_checked_in_schema_is_that_of_the_stored_types():
    """If the format is released, add the next one and its migration. Then run scripts/schema.py."""
    assert json.loads(schema.FILE.read_text()) == json.loads(schema.text())


@given(st.lists(st.text(st.characters(exclude_categories=()), min_size=1), max_size=3), scalars)
def test_a_line_of_the_journal_keeps_any_warning_and_value(tmp_path_factory, warnings, value):
    path = tmp_path_factory.mktemp("line") / "journal"
    trial = replace(trial_of(PLAN, A, 0, ms=value), warnings=[*warnings, "one; two"])
    writer = journal.Journal(path, 0)
    writer.add(trial, Exclusion("why", gave_up=True))
    writer.close()
    history, _ = journal.read(path)
    assert json.dumps(asdict(history.trials[trial.id])) == json.dumps(asdict(trial))
    assert history.exclusions == {trial.id: Exclusion("why", gave_up=True)}


def test_damage_in_the_middle_is_named(tmp_path):
    (tmp_path / "journal").write_text('{"tri\n{"exclude": [], "reason": ""}\n')
    with pytest.raises(BadInput, match=r"line 1 of .* is damaged"):
        journal.read(tmp_path / "journal")


@given(st.lists(st.dictionaries(st.sampled_from(["ms", "x"]), scalars), min_size=6, max_size=6))
def test_no_mix_of_metrics_loses_a_row(metrics):
    found = built([trial_of(PLAN, (A, B)[n % 2], n // 2, **values) for n, values in enumerate(metrics)])
    assert (found.results.num_rows, found.trials.num_rows) == (2, 6)


def test_text_in_a_column_of_numbers_moves_aside():
    trials = built(series(A, 1.0, "n/a", 3)).trials
    assert (trials["ms"].to_pylist(), trials["ms__text"].to_pylist()) == ([1, None, 3], [None, "n/a", None])


def test_estimates_speedup_and_verdict():
    base, variant = built(series(A, 2.0, 2.2, 2.4) + series(B, 1.0, 1.1, 1.21)).results.to_pylist()
    factor = math.exp(4.3027 * 0.2 / 3**0.5 / 2.2)
    assert (base["ms__low"], base["ms"], base["ms__high"]) == pytest.approx(
        (2.2 / factor, 2.2, 2.2 * factor), rel=1e-4
    )
    assert (base["verdict"], variant["verdict"], variant["repeats"]) == (None, "faster", 3)
    assert variant["speedup__low"] < variant["speedup"] == pytest.approx((2 * 2 * 2.4 / 1.21) ** (1 / 3))


def test_an_excluded_trial_stays_in_trials_and_out_of_the_estimate():
    state = state_with(PLAN, series(A, 1.0, 1.0, 1.0))
    state.add(trial_of(PLAN, A, 3, ms=99.0), Exclusion("another process was on the GPU"))
    found = tables.build(state)
    assert (found.trials.num_rows, found.results["ms"][0].as_py()) == (4, 1.0)


def test_a_time_has_no_interval_below_zero_and_a_signed_metric_may():
    trials = [trial_of(PLAN, A, r, ms=ms, gain=ms - 5) for r, ms in enumerate([2.1, 4.0, 47.6])]
    row = built(trials).results.to_pylist()[0]
    assert row["gain__low"] < 0 < row["ms__low"] < row["ms"] == pytest.approx(17.9)


def test_a_baseline_that_never_worked_leaves_its_variants_no_speedup():
    base, variant = built([trial_of(PLAN, A, 0, "oom"), *series(B, 1.0, 1.0, 1.0)]).results.to_pylist()
    assert (base["status"], base["ms"], variant["speedup"]) == ("oom", None, None)
    assert "its baseline is oom" in variant["speedup__note"]


def test_a_baselines_late_failure_leaves_the_speedup_of_its_good_repeats():
    failed = [*series(A, 2.001, 2.002), trial_of(PLAN, A, 2, "error")]
    base, variant = built(failed + series(B, 1.0, 1.0, 1.0)).results.to_pylist()
    assert (base["status"], base["repeats__failed"], base["ms"]) == ("error", 1, pytest.approx(2.0015))
    assert variant["speedup"] == pytest.approx(2.0015)
    assert "a baseline that is error" in variant["speedup__note"]


def test_different_hardware_is_not_compared_silently():
    trials = series(A, 2.0, 2.0, 2.0) + series(B, 1.0, 1.0, 1.0)
    trials = [replace(trial, hardware="H100" if trial.key == B else "A100") for trial in trials]
    assert built(trials).results["speedup__note"][1].as_py() == "ran on H100, and its baseline on A100"


def test_a_folder_from_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"raysweep_format": 99, "version": "9.0"}))
    with pytest.raises(BadInput, match="upgrade"):
        Folder(tmp_path).read_plan()
