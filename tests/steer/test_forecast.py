from dataclasses import replace

import pytest

from orchestrator import BadInput, Sweep, grid, task
from orchestrator.cli.main import run_sweep
from orchestrator.driver.job import expand
from orchestrator.plan.options import Options
from orchestrator.steer.forecast import Forecast
from tests.kit import state_with, trial_of


def sweep_with(**declared):
    return Sweep(task(grows=["size"], **declared)(lambda size: {}), grid(size=[1, 10, 100]))


PLAN = expand(sweep_with(), Options.checked(repeats=2), "")
SMALL, MEDIUM, LARGE = PLAN.configs


def state_after(**seconds):
    keys = {"small": SMALL, "medium": MEDIUM, "large": LARGE}
    trials = [
        replace(trial_of(PLAN, keys[name], 0), columns={"trial__wall_s": s}) for name, s in seconds.items()
    ]
    return state_with(PLAN, trials)


def test_each_config_goes_by_its_own_trials():
    forecast = Forecast(state_after(small=1, medium=10, large=100), {})
    assert (forecast.seconds([SMALL, LARGE, LARGE]), forecast.is_lower_bound([LARGE])) == (201, False)


def test_a_config_that_has_not_run_goes_by_the_nearest_and_may_take_longer():
    forecast = Forecast(state_after(small=1, medium=10), {})
    assert (forecast.seconds([LARGE]), forecast.is_lower_bound([LARGE])) == (10, True)
    assert Forecast(state_after(), {}).seconds([SMALL]) is None


def test_finished_trials_correct_the_tasks_guess():
    guesses = {SMALL: 1, MEDIUM: 10, LARGE: 100}
    assert Forecast(state_after(), guesses).seconds([MEDIUM, LARGE]) == 110
    assert Forecast(state_after(small=3), guesses).seconds([MEDIUM, LARGE]) == 330


@pytest.mark.parametrize(("so_far", "spent"), [(None, 0), (30, 30), (500, 100)])
def test_a_running_trial_uses_up_its_own_forecast_and_no_more(so_far, spent):
    running = [(LARGE, so_far)] if so_far else []
    assert Forecast(state_after(small=1, large=100), {}).spent(running) == spent


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        (
            {"seconds": lambda config: config["size"]},
            "6 trials should take about 0:03:42, one at a time, by the task's",
        ),
        ({}, "Each second of a trial adds 0:00:06"),
    ],
)
def test_a_dry_run_gives_the_time(tmp_path, capsys, declared, words):
    assert run_sweep(sweep_with(**declared), ["--dry-run", "--repeats", "2", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert words in printed
    assert "GPU" not in printed


def test_a_guess_that_is_no_time_is_refused(tmp_path):
    with pytest.raises(BadInput, match="seconds= must be a positive number"):
        sweep_with(seconds="long").run(out=tmp_path, dry_run=True)
