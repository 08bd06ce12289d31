"""The plan that is judged: with a config for each case, and with what the trials' results declare."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from orchestrator.model import units
from orchestrator.model.columns import metric_column
from orchestrator.model.config import identity
from orchestrator.model.plan import Plan
from orchestrator.model.question import Metric
from orchestrator.model.readout import CASE, Readout
from orchestrator.model.trial import Trial


@dataclass(frozen=True)
class CasePlan(Plan):
    # For each config and baseline, the id of the config whose processes give it.
    processes: dict[str, str] = field(default_factory=dict)

    @cached_property
    def case_names(self) -> set[str]:
        return {config[CASE] for config in self.configs.values() if config.get(CASE) is not None}

    @property
    def apart(self) -> list[str]:
        return [CASE] if self.case_names else []

    @property
    def benchmarks(self) -> int:
        return max(1, len(self.case_names))

    def process_of(self, key: str) -> str:
        return self.processes.get(key, key)


def case_key(process: str, name: str | None) -> str:
    """Return the id of a case's config. A config that has no cases keeps its own."""
    return process if name is None else identity([process, name])


@dataclass(frozen=True)
class CasesSeen:
    """What the plan takes from one config's trials."""

    names: dict[str, None]  # of its cases, in order
    readouts: list[Readout]  # the distinct ones, without their cases


def summarise(trials: Iterable[Trial]) -> CasesSeen:
    found = CasesSeen({}, [])
    for readout in filter(None, (trial.readout for trial in trials)):
        found.names.update(dict.fromkeys(case.name for case in readout.cases))
        bare = replace(readout, cases=[])
        if bare not in found.readouts:
            found.readouts.append(bare)
    return found


Rows = dict[str, dict[str | None, str]]  # by config, then by case: the id of its row


def rows(plan: Plan, summaries: dict[str, CasesSeen]) -> Rows:
    """Give each config a row for every case of its workload, or one row if it has given no case."""
    found: Rows = {}
    for keys in plan.workloads.values():
        names = dict.fromkeys(name for key in keys for name in summaries[key].names)
        for key in keys:
            found[key] = (
                {name: case_key(key, name) for name in names} if summaries[key].names else {None: key}
            )
    return found


def with_rows(plan: Plan, rows: Rows) -> CasePlan:
    """Return the plan with a config for each row. The rows of one case stand together."""
    own_fields = {one.name: getattr(plan, one.name) for one in fields(Plan)}
    if not plan.reads_results:
        return CasePlan(**own_fields)
    names = dict.fromkeys(name for own in rows.values() for name in own if name is not None)
    order = {name: index for index, name in enumerate([*names, None])}
    every = [(process, name, key) for process in plan.configs for name, key in rows[process].items()]
    configs, baselines, processes = {}, {}, {}
    for process, name, key in sorted(every, key=lambda row: order[row[1]]):
        configs[key], processes[key] = plan.configs[process] | {CASE: name}, process
        if process in plan.baselines:
            baselines[key] = case_key(plan.baselines[process], name)
            processes[baselines[key]] = plan.baselines[process]
    changed: dict[str, Any] = {"axes": [*plan.axes, CASE], "configs": configs, "baselines": baselines}
    return CasePlan(**own_fields | changed, processes=processes)


def with_question(plan: Plan, readouts: list[Readout]) -> Plan:
    """Return the plan with the tool's main metric and units, where the sweep has none, and its clauses."""
    found_units: dict[str, str] = {}
    for readout in reversed(readouts):
        found_units |= {metric_column(name, plan.axes): unit for name, unit in readout.units.items()}
    # The sweep's own unit counts only if the values can be given in it.
    kept_units = found_units | plan.units
    for name, unit in found_units.items():
        if not units.can_convert(unit, kept_units[name]):
            kept_units[name] = unit
    objective = plan.question.objective
    main = next((readout.objective for readout in readouts if readout.objective), None)
    if main and plan.question.is_objective_default:
        objective = replace(main, metric=metric_column(main.metric, plan.axes))

    implied = dict.fromkeys([*plan.question.implied, *(one.require for one in readouts if one.require)])
    metrics = plan.metrics | {
        name: replace(plan.metrics.get(name, Metric(name)), unit=unit) for name, unit in kept_units.items()
    }
    amounts = {
        metric_column(name, plan.axes): share for one in readouts for name, share in one.amounts.items()
    }
    question = replace(
        plan.question, objective=objective, implied=list(implied), amounts=amounts | plan.question.amounts
    )
    return replace(plan, question=question, metrics=metrics)
