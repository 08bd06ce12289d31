"""`--largest`, with made-up results."""

import random
from collections import Counter

import pytest

from orchestrator import grid
from orchestrator.analysis.conclude import conclude
from orchestrator.cli.outcome import exit_status
from orchestrator.driver.job import compile_sweep
from orchestrator.errors import BadInput
from orchestrator.plan.options import Options
from orchestrator.store.schema import RunManifest
from tests.kit import job_of
from tests.steer.made_up import ended, results_of, sweep_of

BATCHES = grid(batch=range(1, 513))


def winners(state):
    conclusion = conclude(results_of(state))
    return [one.winner and one.winner.config for one in conclusion.workloads or conclusion.standings]


def fits(limit):
    return lambda config: 5 + config["batch"] if config["batch"] <= limit else "oom"


@pytest.mark.parametrize("limit", [1, 2, 256, 257, 511, 512, *random.Random(0).sample(range(1, 513), 6)])
def test_the_boundary_among_512_values_takes_at_most_12_configs(tmp_path, limit):
    job = job_of(sweep_of(tmp_path, BATCHES), largest="batch")
    state = ended(job, fits(limit))
    assert winners(state) == [{"batch": limit}] and len(state.plan.configs) <= 12
    trials = Counter(trial.config["batch"] for trial in state.history.trials.values())
    assert trials[limit] >= 4 and (limit == 512 or trials[limit + 1] == 2)
    assert exit_status(results_of(state), conclude(results_of(state)), job.options) == 0


def test_each_workload_has_its_own_boundary_by_memory_or_by_require(tmp_path):
    def ms(config):
        return config["batch"] * config["length"] if config["batch"] <= 300 else "oom"

    sweep = sweep_of(tmp_path, grid(length=[1, 10]) * BATCHES, require="ms<775")
    found = winners(ended(job_of(sweep, largest="batch"), ms))
    assert found == [{"length": 1, "batch": 300}, {"length": 10, "batch": 77}]


@pytest.mark.parametrize(("odd", "result"), [(257, "oom"), (385, 1.0)], ids=["fails", "runs"])
def test_one_result_by_chance_does_not_move_the_boundary(tmp_path, odd, result):
    first = {odd: result}
    job = job_of(sweep_of(tmp_path, BATCHES), largest="batch")
    state = ended(job, lambda config: first.pop(config["batch"], None) or fits(300)(config))
    assert not first and winners(state) == [{"batch": 300}]


def test_unsupported_values_are_passed_over(tmp_path):
    job = job_of(sweep_of(tmp_path, BATCHES), largest="batch")
    state = ended(job, lambda config: "unsupported" if config["batch"] % 2 else fits(301)(config))
    assert winners(state) == [{"batch": 300}]


def test_it_fails_if_no_value_runs(tmp_path):
    job = job_of(sweep_of(tmp_path, BATCHES), largest="batch")
    run_data = results_of(ended(job, fits(0)))
    assert exit_status(run_data, conclude(run_data), job.options) == 1


def test_it_resumes(tmp_path):
    sweep, options = sweep_of(tmp_path, BATCHES), Options.checked(largest="batch")
    whole = ended(compile_sweep(sweep, options), fits(300))
    begun = ended(compile_sweep(sweep, options), fits(300), most_trials=5)
    state = ended(compile_sweep(sweep, options, RunManifest(plan=begun.plan)), fits(300), begun.history)
    assert winners(state) == [{"batch": 300}] and len(state.history.trials) == len(whole.history.trials)


@pytest.mark.parametrize(
    ("configs", "options", "message"),
    [
        (BATCHES, {"largest": "bach"}, "batch"),
        (grid(batch=["a", "b"]), {}, "an axis of numbers"),
        (grid(batch=[1]), {}, "several values"),
        (BATCHES, {"each": "batch"}, "cannot both"),
        (BATCHES, {"best": True}, "takes no --best"),
    ],
)
def test_a_question_without_a_boundary_is_refused(tmp_path, configs, options, message):
    with pytest.raises(BadInput, match=message):
        job_of(sweep_of(tmp_path, configs), **{"largest": "batch"} | options)
