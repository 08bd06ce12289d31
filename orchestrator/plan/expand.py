"""Expanding a sweep into a plan, with every check that needs no worker."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.environments import git
from orchestrator.errors import BadInput
from orchestrator.model import constraint
from orchestrator.model.bisection import STEP
from orchestrator.model.columns import metric_column
from orchestrator.model.config import Config, differing, identity, label
from orchestrator.model.plan import FIRST_REPEATS, Draw, Plan, RepeatPolicy, VerdictRule
from orchestrator.model.question import Metric, Objective, Question, directions
from orchestrator.model.revisions import COMMIT
from orchestrator.model.task import as_list, declared
from orchestrator.plan import packages, points, revisions
from orchestrator.plan.axes import Axes
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.grid import Grid, as_values, grid, override
from orchestrator.plan.options import ADAPTIVE, MOST_CONFIGS, Options, flag
from orchestrator.plan.plot_checks import checked_plots

# Columns that the engine measures, which may decide a speedup like any metric.
MEASURED = ("trial__", "gpu__", "host__", "server__")
MOST_DRAWS = 200_000  # in a row that the filters leave out


class Drawn(NamedTuple):
    point: points.Point
    config: Config


def expand(sweep: SweepDefinition, options: Options, name: str) -> Plan:
    return Expansion(sweep, options, name).plan()


class Expansion:
    def __init__(self, sweep: SweepDefinition, options: Options, name: str) -> None:
        self._sweep, self.options, self._name = sweep, options, name
        written, self._declaration = chosen_grid(sweep, options), declared(sweep.task)
        self._revisions, self._bisection = revisions.resolve(sweep, options)
        self._of_environment = packages.axes_in(options.packages) + [COMMIT] * bool(self._revisions)
        self._of_environment += [STEP] * options.bisect
        self._axes = axes = Axes(sweep.task, written.axes(), self._of_environment)
        if COMMIT in options.overrides:
            raise BadInput(f"{COMMIT} gets its values from --git")
        axes.require([*written.axes(), *options.overrides, *(sweep.baseline or ()), *self._declaration.grows])
        overrides = {
            axis: [axes.typed(axis, value) for value in within_limit(as_values(axis, values))]
            for axis, values in options.overrides.items()
        }
        for axis, values in options.overrides.items():
            axes.refuse_versions(axis, as_values(axis, values))
        self.grid = override(written, overrides)
        self.objective = objective(sweep, axes)
        self._baseline = sweep.baseline
        if self._bisection:
            step = self._bisection.first_step
            self.grid *= grid(**{COMMIT: [step.old, step.new], STEP: [step.name]})
        elif self._revisions:
            self.grid *= grid(**{COMMIT: list(self._revisions)})
        if len(self._revisions) > 1:
            self._baseline = {
                COMMIT: self._bisection.good if self._bisection else next(iter(self._revisions))
            }
            if not self.objective:
                raise BadInput("--git needs minimize= or maximize=, to name the metric that it compares")
        if options.best and not self.objective:
            raise BadInput("--best needs minimize= or maximize=, to name the metric that decides the race")
        self._require = requirement(sweep, options)
        if options.where:
            constraint.parse(options.where)
        self._seed = secrets.randbits(63)
        self._commit, self._is_dirty = git.state_of(Path.cwd())
        self._by_key: dict[str, Config] = {}

    def plan(self) -> Plan:
        if count := self.options.sample or self.options.search:
            return self.drawn_plan(self.sample(count))
        if self.grid.size() > MOST_CONFIGS:
            raise too_large(self.grid.size())
        configs = {self.key(config): config for config in map(self._canonical, self.grid)}
        if self._bisection and len(configs) > 2:
            first, *_ = configs.values()
            axes = [
                a for a in first if a != COMMIT and any(first[a] != other[a] for other in configs.values())
            ]
            raise BadInput(f"--bisect follows one config; choose it, as with {label(first, axes)}")
        baselines = {key: self.key(base) for key, base in self._baselines(configs).items()}
        if baselines and not self.options.overrides and configs.keys().isdisjoint(baselines.values()):
            raise BadInput(
                f"no config of the grid has the baseline's values, {dict(self._sweep.baseline or {})}"
            )
        return self._plan(configs, baselines, None)

    def sample(self, count: int) -> dict[str, Drawn]:
        """The same for the same seed, and a larger count only adds to it."""
        found: dict[str, Drawn] = {}
        misses = 0
        for point in points.shuffled(self.grid, self.options.seed):
            config = self.at(point)
            if config is not None and (key := self.key(config)) not in found:
                found[key], misses = Drawn(point, config), 0
                if len(found) == count:
                    break
            elif (misses := misses + 1) > MOST_DRAWS:
                raise BadInput(
                    f"the grid's filters leave too little to sample: {MOST_DRAWS:,} draws found nothing"
                )
        return found

    def at(self, point: points.Point) -> Config | None:
        config = points.config_at(self.grid, point)
        return None if config is None else self._canonical(config)

    def drawn_plan(self, drawn: Mapping[str, Drawn]) -> Plan:
        """These configs, and their baselines."""
        configs = {key: one.config for key, one in drawn.items()}
        configs |= {self.key(base): base for base in self._baselines(configs).values()}
        baselines = {key: self.key(base) for key, base in self._baselines(configs).items()}
        kept = {key: one.point for key, one in drawn.items()} if self.options.search else {}
        return self._plan(configs, baselines, Draw(self.grid.size(), kept))

    def key(self, config: Config) -> str:
        """Return the config's id. Refuse two configs that the task's `identify` gives the same one."""
        if not self._declaration.identify:
            return identity(config)
        key = identity(self._through(self._declaration.identify, config))
        other = self._by_key.setdefault(key, config)
        if other != config:
            first, second = differing(other, config)
            raise BadInput(f"{first} and {second} have one config id, so run them into separate folders")
        return key

    def _through(self, function: Callable[[Config], Config], config: Config) -> Config:
        """Map a config with one of the task's functions, which sees only the task's own axes."""
        outside = {axis: config[axis] for axis in self._axes.outside}
        return {**function({axis: config[axis] for axis in config if axis not in outside}), **outside}

    def _canonical(self, given: Config) -> Config:
        config = self._axes.complete(given)
        if not self._declaration.normalize:
            return config
        try:
            return self._axes.complete(self._through(self._declaration.normalize, config))
        except ValueError as error:
            raise BadInput(str(error)) from error

    def _baselines(self, configs: Mapping[str, Config]) -> dict[str, Config]:
        if not (values := self._baseline):
            return {}
        return {key: self._canonical({**config, **values}) for key, config in configs.items()}

    def _server_axes(self) -> list[str] | None:
        """Return the axes that choose a server. Revisions and `--with` are the server's, not its client's."""
        named = self._declaration.server_axes
        return None if named is None else list(dict.fromkeys([*named, *self._of_environment]))

    def _plan(self, configs: dict[str, Config], baselines: dict[str, str], draw: Draw | None) -> Plan:
        sweep, axes = self._sweep, self._axes
        if not configs:
            raise BadInput("the grid is empty: its filters leave no config")
        refuse_missing_baseline(self._require, bool(self._baseline), configs.values())
        for gate in ("fail_if_slower", "fail_if_unclear"):
            if getattr(self.options, gate) and not baselines:
                raise BadInput(f"{flag(gate)} needs a baseline to compare with")
        return Plan(
            name=self._name,
            task=getattr(sweep.task, "__name__", type(sweep.task).__name__),
            axes=axes.names,
            configs=configs,
            baselines=baselines,
            question=Question(
                objective=self.objective,
                is_objective_default=self._declaration.has_default_objective,
                each=None if sweep.each is None else as_list(sweep.each),
                require=self._require,
                where=self.options.where,
                costs={column(name, axes): better for name, better in directions(sweep.costs).items()},
            ),
            metrics={
                column(name, axes): Metric(column(name, axes), unit) for name, unit in units(sweep).items()
            },
            policy=policy(self.options),
            derives=bool(sweep.derive),
            grows=list(self._declaration.grows),
            show=[column(metric, axes) for metric in sweep.show],
            plots=checked_plots(sweep.plots, axes, configs.values()),
            draw=draw,
            seed=self._seed,
            commit=self._commit,
            is_dirty=self._is_dirty,
            names=axes.enum_names(),
            setup_axes=self._server_axes(),
            revisions=self._revisions,
            bisection=self._bisection,
            build=self.options.build,
            fixed=list(self.options.fixed),
            packages=list(self.options.packages),
            outside_axes=axes.outside,
            reads_results=self._declaration.reads_results,
        )


def chosen_grid(sweep: SweepDefinition, options: Options) -> Grid:
    if options.quick and sweep.quick is None:
        raise BadInput("this sweep has no --quick preset; give it one with Sweep(quick=...)")
    chosen = sweep.quick if options.quick else sweep.grid
    if not isinstance(chosen, Grid):
        raise BadInput(f"a sweep's grid comes from grid() or zipped(), and this is a {type(chosen).__name__}")
    return chosen


def within_limit(values: Sequence[object]) -> Sequence[object]:
    if len(values) > MOST_CONFIGS:
        raise too_large(len(values))
    return values


def too_large(size: int) -> BadInput:
    return BadInput(
        f"the grid has {size:,} configs before filters; the limit is {MOST_CONFIGS:,}. "
        "--sample or --search runs a part of it"
    )


def objective(sweep: SweepDefinition, axes: Axes) -> Objective | None:
    if sweep.minimize and sweep.maximize:
        raise BadInput("give a sweep either minimize= or maximize=, not both")
    metric = sweep.minimize or sweep.maximize
    if not metric and sweep.baseline:
        raise BadInput("a baseline needs minimize= or maximize=, to name the metric that decides the speedup")
    if metric and not isinstance(metric, str):
        raise BadInput(f"minimize= and maximize= take the name of one metric, not {metric!r}")
    return Objective(column(metric, axes), maximize=bool(sweep.maximize)) if metric else None


def requirement(sweep: SweepDefinition, options: Options) -> str | None:
    """Return the flag's constraint, or else the sweep's, once it is known to be well formed."""
    quick_text = sweep.quick_require if options.quick else None
    text = options.require or quick_text or sweep.require
    if text is None:
        return None
    if not isinstance(text, str):
        raise BadInput(f"require= takes text such as 'p95_ms<500 and accuracy>=0.99*baseline', not {text!r}")
    constraint.parse(text, may_name_baseline=True)
    return text


def refuse_missing_baseline(require: str | None, has_baseline: bool, configs: Collection[Config]) -> None:
    if not require or has_baseline:
        return
    for clause in constraint.parse(require, may_name_baseline=True).clauses:
        # On an axis of text, `baseline` is a value like any other.
        is_text = any(isinstance(config.get(clause.column), str) for config in configs)
        if clause.factor is not None and not is_text:
            raise BadInput(f"require has {clause}, and this sweep has no baseline")


def units(sweep: SweepDefinition) -> Mapping[str, str]:
    given = sweep.units
    if not isinstance(given, Mapping) or not all(isinstance(text, str) for text in (*given, *given.values())):
        raise BadInput(f"units= takes a dict such as {{'latency': 'ms'}}, not {given!r}")
    return given


def column(metric: str, axes: Axes) -> str:
    return metric if metric.startswith((*MEASURED, "metric__")) else metric_column(metric, axes.names)


def policy(options: Options) -> RepeatPolicy:
    adaptive = bool(ADAPTIVE & options.given) or options.bisect
    repeats = options.repeats or (FIRST_REPEATS if options.quick and not adaptive else None)
    rule = VerdictRule.STRICT if options.strict or options.bisect else VerdictRule.FDR
    return RepeatPolicy(
        repeats=repeats,
        max_repeats=options.max_repeats,
        budget=options.budget,
        precision=options.precision,
        tolerance=rule.default_tolerance if options.tolerance is None else options.tolerance,
        skip_larger=not options.no_skip,
        sequential=repeats is None,
        rule=rule,
        guards_slower=options.fail_if_slower,
        race=repeats is None and bool(options.best or options.search),
    )
