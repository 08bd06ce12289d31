"""Running a job through the real planner, with made-up times and a made-up clock."""

import math
from dataclasses import replace

from orchestrator.analysis.run_data import RunData
from orchestrator.model.columns import LANES
from orchestrator.model.trial import LONE_SCREENING
from orchestrator.results.state import RunState
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from tests.kit import command_sweep, trial_of


def sweep_of(path, configs, **question):
    line = " ".join(["echo", *(f"{{{axis}}}" for axis in configs.axes())])
    return command_sweep(path, line, configs, {"minimize": "ms"} | question, metrics={"ms": r"(\d+)"})


def ended(job, ms, history=None, trial_s=0.0, lanes=1, most_trials=math.inf):
    """Run a job to its end. `ms` gives a config's time, or else the status that it fails with.

    `trial_s` is what a trial takes, or a function that gives that for a config.
    """
    state = RunState(job.plan, history)
    job.strategy.start(state)
    planner = job.planner(state)
    while True:
        if not planner.has_first_trials:
            planner.add(job.demands(job.strategy.grow(planner.batch, job.admit)))
            planner.reconsider(state.plan.configs if not job.strategy.configs_left() else [])
        if not (block := planner.next_block(lambda _: 1, lambda _: True)):
            return state
        for spec in block.specs:
            shares = lanes > 1 and spec.is_screening and spec.repeat != LONE_SCREENING
            took = trial_s(state.plan.configs[spec.key]) if callable(trial_s) else trial_s
            now = state.elapsed + took / (lanes if shares else 1)
            if len(state.history.trials) >= most_trials or (
                job.plan.tuning and now > job.plan.tuning.deadline
            ):
                return state
            time = ms(state.plan.configs[spec.key]) or "error"
            result = {"status": time} if isinstance(time, str) else {"ms": time * (1 + spec.repeat / 997)}
            columns = {"trial__wall_s": took} | ({LANES: lanes} if shares else {})
            trial = trial_of(state.plan, spec.key, spec.repeat, **result)
            state.add(replace(trial, columns=columns, elapsed=now))
            if took:
                planner.observe(took, columns.get(LANES))
        planner.release(block)


def results_of(state):
    return RunData(Folder("unused"), *tables.judge(state))
