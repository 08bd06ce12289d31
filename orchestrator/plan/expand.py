"""Expanding a sweep into a plan, with every check that needs no worker."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.environments import git
from orchestrator.errors import BadInput
from orchestrator.model import constraint, placeholders
from orchestrator.model.columns import RATES, TAILS, metric_column
from orchestrator.model.config import Config, identity
from orchestrator.model.plan import FIRST_REPEATS, Draw, Plan, RepeatPolicy, VerdictRule
from orchestrator.model.question import Metric, Objective, Question, directions
from orchestrator.model.readout import CASE
from orchestrator.model.revisions import COMMIT
from orchestrator.model.task import as_list
from orchestrator.model.values import is_number
from orchestrator.plan import points
from orchestrator.plan.axes import REQUIRED, Axes, Axis
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.grid import agreeing, as_values, grid, optional_axes, override, with_values
from orchestrator.plan.options import ADAPTIVE, MOST_CONFIGS, Options, flag
from orchestrator.plan.plot_checks import checked_plots
from orchestrator.plan.revisions import Revisions, build_axes
from orchestrator.plan.secrets import SweepSecrets
from orchestrator.plan.subject import Subject, is_texts

# Columns that the engine measures, which may decide a speedup like any metric.
MEASURED = ("trial__", "gpu__", "host__", "server__")
MOST_DRAWS = 200_000  # in a row that the filters leave out


class Drawn(NamedTuple):
    point: points.Point
    config: Config


class Expansion:
    def __init__(
        self,
        sweep: SweepDefinition,
        subject: Subject,
        options: Options,
        name: str,
        revisions: Revisions,
        secrets: SweepSecrets,
        known_ids: Mapping[str, str] | None = None,
    ) -> None:
        """`known_ids` has the ids that the run's folder has given, by a digest of each config's values."""
        self._sweep, self._subject, self.options, self._name = sweep, subject, options, name
        self._known_ids, self._secrets = known_ids or {}, secrets
        written = sweep.chosen_grid(options.quick)
        self._revisions = revisions.commits
        given = {*written.axes(), *options.overrides}
        # These axes choose the environment, so the subject need not take them.
        self._of_environment = [a for text in options.packages for a in placeholders.names(text, given)]
        self._of_environment += build_axes(options.build or "", given)
        engines = list(revisions.axes)
        self._of_environment += engines
        optional = optional_axes(written)
        own = {axis.name: axis for axis in subject.axes}
        self._outside = [name for name in dict.fromkeys(self._of_environment) if name not in own]
        self._axes = axes = Axes(
            [
                *own.values(),
                *(Axis(name, str, None if name in optional else REQUIRED) for name in self._outside),
            ],
            engines,
        )
        if COMMIT in options.overrides:
            raise BadInput(f"{COMMIT} gets its values from --git")
        written_over = {
            axis: axes.read(axis, as_values(axis, own)) for axis, own in options.overrides.items()
        }
        overrides = {
            axis: values if isinstance(values, range) else [axes.typed(axis, value) for value in values]
            for axis, values in written_over.items()
        }
        self.grid = override(with_values(written, axes.read), overrides)
        self._baseline = {axis: axes.read(axis, [value])[0] for axis, value in (sweep.baseline or {}).items()}
        axes.require([*written.axes(), *subject.declaration.grows])
        if revisions.axes:
            self.grid *= grid(**revisions.axes)
        if len(self._revisions) > 1:
            self._baseline = {COMMIT: revisions.axes[COMMIT][0]}
        self._has_uneven_parts = bool(optional_axes(self.grid))
        self._question = question(sweep, options, axes)
        self._commit, self._is_dirty = git.state_of(Path.cwd())

    def plan(self) -> Plan:
        """Return the plan of the whole grid."""
        if self.grid.size() > MOST_CONFIGS:
            raise too_large(self.grid.size())
        configs = {self.key(config): config for config in map(self._canonical, self.grid)}
        baselines = {key: self.key(base) for key, base in self._baselines(configs).items()}
        if baselines and not self.options.overrides and configs.keys().isdisjoint(baselines.values()):
            raise BadInput(f"no config of the grid has the baseline's values, {self._baseline}")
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
        return self._plan(configs, baselines, Draw(self.grid.size(), {}))

    def key(self, config: Config) -> str:
        """Return the config's id: a digest of its values, as they were typed."""
        known = self._known_ids and self._known_ids.get(identity(config))
        return known or identity(self._axes.as_typed(config))

    def _canonical(self, given: Config) -> Config:
        """Return a config as the plan holds it: whole, in its normal form, and without its secrets."""
        return {axis: self._secrets.hide(axis, value) for axis, value in self._normal(given).items()}

    def _normal(self, given: Config) -> Config:
        config = self._axes.complete(given)
        own = {axis: config[axis] for axis in config if axis not in self._outside}
        try:
            normal = self._subject.normalize(own)
        except ValueError as error:
            raise BadInput(str(error)) from error
        if normal is own and not self._subject.declaration.normalize:
            return config
        return self._axes.complete({**normal, **{axis: config[axis] for axis in self._outside}})

    def _baselines(self, configs: Mapping[str, Config]) -> dict[str, Config]:
        return {key: self._baseline_of(one, configs) for key, one in configs.items() if self._baseline}

    def _baseline_of(self, config: Config, configs: Container[str]) -> Config:
        """Return the config with the baseline's values in place of its own.

        In a sum of grids, the baseline need agree with it only on the axes that its own part names.
        """
        axes, wanted = self._axes, self._secrets.known.reveal(config) | self._baseline
        if not self._has_uneven_parts:
            return self._canonical(wanted)
        with suppress(BadInput):
            if self.key(same := self._canonical(wanted)) in configs:
                return same
        found = agreeing(
            self.grid, lambda axis, value: axes.plain(axis, value) == axes.plain(axis, wanted[axis])
        )
        for candidate in map(axes.complete, sorted(found, key=len, reverse=True)):
            if all(candidate[axis] == axes.plain(axis, value) for axis, value in self._baseline.items()):
                return self._canonical(candidate)
        return self._canonical(wanted)

    def _plan(self, configs: dict[str, Config], baselines: dict[str, str], draw: Draw | None) -> Plan:
        sweep, axes, subject = self._sweep, self._axes, self._subject
        if not configs:
            raise BadInput("the grid is empty: its filters leave no config")
        refuse_missing_baseline(self._question.require, bool(self._baseline), configs.values())
        for gate in ("fail_if_slower", "fail_if_unclear"):
            if getattr(self.options, gate) and not baselines:
                raise BadInput(f"{flag(gate)} needs a baseline to compare with")
        asked, hide = self._question, self._secrets.hide
        named = {column(name, axes): unit for name, unit in texts("units", sweep.units).items()}
        labels = {
            name if name in axes.names else column(name, axes): text
            for name, text in texts("labels", sweep.labels).items()
        }
        of_setup = [axis.name for axis in subject.setup.subject.axes] if subject.setup else None
        plan = Plan(
            name=self._name,
            task=subject.name,
            axes=axes.names,
            configs=configs,
            baselines=baselines,
            question=replace(asked, require=hide("", asked.require), where=hide("", asked.where)),
            policy=policy(self.options),
            labels=labels,
            derives=bool(sweep.derive),
            metrics={name: Metric(name, unit) for name, unit in named.items()},
            grows=list(subject.declaration.grows),
            show=[column(metric, axes) for metric in sweep.show],
            plots=[
                replace(plot, only=hide("", plot.only))
                for plot in checked_plots(sweep.plots, axes, configs.values())
            ],
            draw=draw,
            seed=self._secrets.run,
            commit=self._commit,
            is_dirty=self._is_dirty,
            names=axes.value_names(),
            setup_axes=None if of_setup is None else list(dict.fromkeys(of_setup + self._of_environment)),
            rank_axis=subject.rank_axis or self._rank_axis(configs),
            revisions=self._revisions,
        )
        plan = subject.declare(plan)
        for needs_one, what, why in (
            (len(self._revisions) > 1, "--git", "that it compares"),
            (self._baseline, "a baseline", "that decides the speedup"),
            (self._question.each is not None, "each=", "that decides the winners"),
        ):
            if needs_one:
                require_objective(plan, what, why)
        return plan

    def _rank_axis(self, configs: Mapping[str, Config]) -> str | None:
        """Return the axis of numbers that the task's `ranks` function reads, and that decides its result."""
        if not callable(self._subject.declaration.ranks):
            return None
        ranks = [
            (config, self._subject.resources(self._secrets.known.reveal(config)).ranks)
            for config in configs.values()
        ]
        for axis in self._axes.names:
            lines = defaultdict(list)
            for config, count in ranks:
                lines[identity(config | {axis: None})].append(count)
            counts = [line for line in lines.values() if len(line) > 1]
            is_numeric = all(is_number(config[axis]) for config in configs.values())
            if is_numeric and counts and all(len(set(line)) == len(line) for line in counts):
                return axis
        return None


def require_objective(plan: Plan, what: str, why: str) -> None:
    if not plan.question.objective:
        raise BadInput(f"{what} needs minimize= or maximize=, to name the metric {why}")


def too_large(size: int) -> BadInput:
    return BadInput(
        f"the grid has {size:,} configs before filters; the limit is {MOST_CONFIGS:,}. "
        "--sample, --search or --tune runs a part of it"
    )


def question(sweep: SweepDefinition, options: Options, axes: Axes) -> Question:
    """Return what the sweep and its options ask. The subject may add to it."""
    minimize, maximize = sweep.goals(options.quick)
    if minimize and maximize:
        raise BadInput("give a sweep either minimize= or maximize=, not both")
    metric = minimize or maximize
    if metric and not isinstance(metric, str):
        raise BadInput(f"minimize= and maximize= take the name of one metric, not {metric!r}")
    each = sweep.each if options.each is None else [name.strip() for name in options.each if name.strip()]
    if each is not None and not is_texts(each):
        raise BadInput(f"each= takes a list of axes, such as ['shape'], not {each!r}")
    each = None if each is None else [axis for axis in dict.fromkeys(as_list(each)) if axis != CASE]
    axes.require(each or ())
    if options.where:
        constraint.parse(options.where)
    return Question(
        objective=Objective(column(metric, axes), maximize=bool(maximize)) if metric else None,
        each=each,
        require=requirement(sweep, options),
        where=options.where,
        costs={column(name, axes): better for name, better in directions(sweep.costs).items()},
    )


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


def texts(argument: str, given: object) -> Mapping[str, str]:
    if not isinstance(given, Mapping) or not all(isinstance(text, str) for text in (*given, *given.values())):
        raise BadInput(f"{argument}= takes a dict such as {{'latency': 'ms'}}, not {given!r}")
    return given


def column(metric: str, axes: Axes) -> str:
    is_column = metric.startswith((*MEASURED, "metric__")) or metric.endswith((*RATES, *TAILS))
    return metric if is_column else metric_column(metric, axes.names)


def policy(options: Options) -> RepeatPolicy:
    repeats = options.repeats or (
        FIRST_REPEATS if options.quick and options.given.isdisjoint({"tune", *ADAPTIVE}) else None
    )
    rule = VerdictRule.STRICT if options.strict else VerdictRule.FDR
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
    )
