"""Expanding a sweep into a plan, with every check that needs no worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.errors import BadInput
from orchestrator.plan.axes import Axes
from orchestrator.plan.grid import Config, Grid, as_values, override
from orchestrator.plan.model import FIRST_REPEATS, Objective, Plan, Rule, identity
from orchestrator.plan.names import metric_column
from orchestrator.plan.options import Options
from orchestrator.plan.plot_checks import checked_plots
from orchestrator.plan.task import declared

if TYPE_CHECKING:
    from orchestrator.sweep import Sweep

MOST_CONFIGS = 1_000_000
# Columns that the engine measures, which may decide a speedup like any metric.
MEASURED = ("trial__", "gpu__", "host__")


def expand(sweep: Sweep, options: Options, name: str) -> Plan:
    written = chosen_grid(sweep, options)
    axes, declaration = Axes(sweep.task, written.axes()), declared(sweep.task)
    axes.require([*written.axes(), *options.overrides, *(sweep.baseline or ()), *declaration.grows])
    overrides = {
        axis: [axes.typed(axis, value) for value in within_limit(as_values(axis, values))]
        for axis, values in options.overrides.items()
    }
    grid = override(written, overrides)
    if grid.size() > MOST_CONFIGS:
        raise too_large(grid.size())

    def canonical(given: Config) -> Config:
        config = axes.complete(given)
        if not declaration.normalize:
            return config
        try:
            return axes.complete(declaration.normalize(dict(config)))
        except ValueError as error:
            raise BadInput(str(error)) from error

    configs = {identity(config): config for config in map(canonical, grid)}
    if not configs:
        raise BadInput("the grid is empty: its filters leave no config")

    baselines = {}
    if sweep.baseline:
        baselines = {key: identity(canonical({**c, **sweep.baseline})) for key, c in configs.items()}
        if not overrides and configs.keys().isdisjoint(baselines.values()):
            raise BadInput(f"no config of the grid has the baseline's values, {dict(sweep.baseline)}")

    return Plan(
        name=name,
        task=getattr(sweep.task, "__name__", type(sweep.task).__name__),
        axes=axes.names,
        configs=configs,
        baselines=baselines,
        objective=objective(sweep, axes),
        rule=rule(options),
        grows=list(declaration.grows),
        show=[column(metric, axes) for metric in sweep.show],
        plots=checked_plots(sweep.plots, axes, configs.values()),
    )


def chosen_grid(sweep: Sweep, options: Options) -> Grid:
    if options.quick and sweep.quick is None:
        raise BadInput("this sweep has no --quick preset; give it one with Sweep(quick=...)")
    grid = sweep.quick if options.quick else sweep.grid
    if not isinstance(grid, Grid):
        raise BadInput(f"a sweep's grid comes from grid() or zipped(), and this is a {type(grid).__name__}")
    return grid


def within_limit(values: Sequence[object]) -> Sequence[object]:
    if len(values) > MOST_CONFIGS:
        raise too_large(len(values))
    return values


def too_large(size: int) -> BadInput:
    return BadInput(f"the grid has {size:,} configs before filters; the limit is {MOST_CONFIGS:,}")


def objective(sweep: Sweep, axes: Axes) -> Objective | None:
    if sweep.minimize and sweep.maximize:
        raise BadInput("give a sweep either minimize= or maximize=, not both")
    metric = sweep.minimize or sweep.maximize
    if not metric and sweep.baseline:
        raise BadInput("a baseline needs minimize= or maximize=, to name the metric that decides the speedup")
    if metric and not isinstance(metric, str):
        raise BadInput(f"minimize= and maximize= take the name of one metric, not {metric!r}")
    return Objective(column(metric, axes), maximize=bool(sweep.maximize)) if metric else None


def column(metric: str, axes: Axes) -> str:
    return metric if metric.startswith((*MEASURED, "metric__")) else metric_column(metric, axes.names)


def rule(options: Options) -> Rule:
    adaptive = bool({"max_repeats", "budget", "precision"} & options.model_fields_set)
    repeats = options.repeats or (FIRST_REPEATS if options.quick and not adaptive else None)
    return Rule(
        repeats=repeats,
        max_repeats=options.max_repeats,
        budget=options.budget,
        precision=options.precision,
        tolerance=options.tolerance,
        skip_larger=not options.no_skip,
        sequential=repeats is None,
    )
