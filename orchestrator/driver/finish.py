"""Writing a run's tables and its report, with what the sweep itself adds to them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.run import Run
from orchestrator.analysis.run_data import RunData
from orchestrator.model.columns import Row, metric_column
from orchestrator.model.status import Status
from orchestrator.model.trial import History
from orchestrator.plan.definition import SweepDefinition
from orchestrator.results.state import RunState
from orchestrator.store import tables
from orchestrator.store.folder import Folder, replacing
from orchestrator.store.results import results_table
from orchestrator.trial.outcome import scalar

Notice = Callable[[str], None]


def finish(sweep: SweepDefinition, folder: Folder, state: RunState, notice: Notice) -> RunData:
    """Write everything. A fault in the report, `derive` or `summary` is reported, and costs no result."""
    # If the new ones fail, the old ones must not pass for them.
    folder.summary.unlink(missing_ok=True)
    folder.report.unlink(missing_ok=True)

    run_data = judged(sweep, folder, state, notice)
    tables.write(folder, run_data.tables, None if run_data.plan is state.plan else run_data.plan)
    if sweep.summary and any(result.status is Status.OK for result in run_data.results):
        try:
            run_data.summary = str(sweep.summary(Run(run_data)))
        except Exception as error:
            notice(f"The sweep's summary= failed: {error!r}")
        else:
            with replacing(folder.summary) as part:
                part.write_text(run_data.summary, "utf-8", errors="replace")
    report(run_data, notice)
    return run_data


def judged(sweep: SweepDefinition, folder: Folder, state: RunState, notice: Notice) -> RunData:
    """Return the run's results, with the columns from the sweep's `derive`. Nothing is written."""
    derive_in_races(sweep, folder, state, notice)
    plain = RunData(folder, *tables.judge(state))
    if not sweep.derive:
        return plain
    try:
        more = derived(sweep.derive, plain, plain.plan.configs)
        results = results_table(plain.plan, [{**one.values, **more[one.key]} for one in plain.results])
    except Exception as error:
        notice(f"The sweep's derive= failed, so its columns are missing: {error!r}")
        return plain
    return RunData(folder, plain.plan, plain.tables._replace(results=results))


def derived(
    derive: Callable[..., Mapping[str, Any]], run_data: RunData, keys: Iterable[str]
) -> dict[str, Row]:
    """Return the columns that `derive` adds to these configs. One without results gets none."""
    run, found = [Run(run_data)] if takes_the_run(derive) else [], {}
    for key in keys:
        result = run_data.space.by_id[key].result
        more = derive(dict(result.values), *run) if result.repeats > result.failed_repeats else {}
        found[key] = {metric_column(name, run_data.plan.axes): scalar(value) for name, value in more.items()}
    return found


def takes_the_run(derive: Callable[..., Mapping[str, Any]]) -> bool:
    try:
        inspect.signature(derive).bind({})
    except TypeError:
        return True
    return False


def derive_in_races(sweep: SweepDefinition, folder: Folder, state: RunState, notice: Notice) -> None:
    """Let the state's races call the sweep's `derive`, on the results of their first repeats."""
    if not (derive := sweep.derive) or state.history.derived.compute:
        return
    say_once = cache(notice)

    def compute(judged: RunState, keys: list[str], rounds: int) -> dict[str, Row]:
        plan = judged.plan
        configs = plan.configs if takes_the_run(derive) else {key: plan.configs[key] for key in keys}
        baselines = {key: plan.baselines[key] for key in configs if key in plan.baselines}
        plan = replace(plan, configs=configs, baselines=baselines, policy=replace(plan.policy, race=False))
        trials = {t.id: t for key in configs for t in judged.counted(key).values() if t.repeat < rounds}
        early = RunState(plan, History(trials, checks=judged.history.checks))
        try:
            return derived(derive, RunData(folder, plan, tables.build(early)), keys)
        except Exception as error:
            say_once(f"The sweep's derive= failed, so the race goes without its columns: {error!r}")
            return {key: {} for key in keys}

    state.history.derived.compute = compute


def report(run_data: RunData, notice: Notice) -> None:
    """Write report.html, or say why that failed."""
    try:
        write_report(run_data, notice)
    except Exception as error:
        notice(f"The results are saved, but the report failed: {error!r}. `raysweep report` tries it again.")


def write_report(run_data: RunData, notice: Notice) -> None:
    # Imported here, so that a missing chart library is a fault of the report like any other.
    from orchestrator.report import page
    from orchestrator.report.figures import figures

    conclusion = conclude(run_data)
    drawn = figures(run_data, conclusion)
    page.write(run_data, conclusion, drawn, run_data.folder.report)
    for figure in drawn:
        if figure.problem:
            notice(f"The report cannot draw {figure.title!r}: {figure.problem}")
