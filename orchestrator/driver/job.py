"""Compiling a sweep into a `Job`: all that is to run, checked, with nothing written or started."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from secrets import randbits, token_hex

from orchestrator.environments.builder import check_python_flags
from orchestrator.environments.git import GitFailed
from orchestrator.errors import BadInput
from orchestrator.model import constraint, variables
from orchestrator.model.columns import TELEMETRY
from orchestrator.model.config import Config, identity
from orchestrator.model.needs import Environment, Needs, Resources
from orchestrator.model.plan import Plan
from orchestrator.model.revisions import COMMIT
from orchestrator.model.secrets import SHORTEST
from orchestrator.plan import code, source
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.expand import Expansion
from orchestrator.plan.options import Options
from orchestrator.plan.recipe import Recipe
from orchestrator.plan.revisions import Shipping, build_line
from orchestrator.plan.secrets import SweepSecrets
from orchestrator.plan.source import IsRevised
from orchestrator.plan.subject import Subject, texts_in
from orchestrator.results.state import RunState
from orchestrator.slot import gpus
from orchestrator.slot.settings import Call, Launchable, SlotSettings
from orchestrator.steer.planner import Planner
from orchestrator.store.schema import RunManifest
from orchestrator.strategies import strategy_of
from orchestrator.strategies.strategy import Strategy
from orchestrator.subjects.build import subject_of
from orchestrator.version import VERSION

FORWARDED = ("HF_TOKEN", "HF_HOME", "HF_ENDPOINT")
FORWARDED_PREFIX = "HF_HUB_"


@dataclass
class Job:
    """Two jobs are equal if they would run the same trials, and ask the same of them."""

    plan: Plan
    recipe: Recipe
    needs: dict[str, Needs]  # by config, also for those that the plan may gain
    subject: Subject = field(compare=False)
    settings: SlotSettings = field(compare=False)
    strategy: Strategy = field(compare=False)
    options: Options = field(compare=False)
    is_revised: IsRevised = field(compare=False)
    secrets: SweepSecrets = field(compare=False)
    guesses: dict[str, float] = field(compare=False)  # seconds, by config

    def admit(self, configs: Mapping[str, Config]) -> bool:
        """Take on more configs, unless they need what the slots were not told of. Return whether it has."""
        configs = self.secrets.known.reveal(dict(configs))
        wanted = {key: needs_of(self.subject, one, self.options) for key, one in configs.items()}
        known = set(map(at_any_revision, self.needs.values()))
        preparations = self.settings.task.preparations
        for key, need in wanted.items():
            call = self.subject.preparation(configs[key])
            if at_any_revision(need) not in known:
                return False
            if call is not None and call not in preparations[need.environment.at(None)]:
                return False
        self.needs |= wanted
        self.add_to_recipe(configs)
        return True

    def add_to_recipe(self, configs: Mapping[str, Config]) -> None:
        subject, setup = self.subject, self.subject.setup
        for key, config in configs.items():
            files = [*subject.files(config, source.never if setup else self.is_revised)]
            files += setup.subject.files(config, self.is_revised) if setup else ()
            self.recipe.add(key, self.needs[key].resources, files)

    def demands(self, keys: Iterable[str]) -> dict[str, Resources]:
        return {key: self.needs[key].resources for key in keys}

    def planner(self, state: RunState) -> Planner:
        return Planner(state, self.demands(state.plan.configs), self.strategy)

    def call(self, key: str, config: Config) -> Call:
        """Return how a slot runs a config."""
        need, settings, setup = self.needs[key], self.settings, None
        if self.subject.setup and settings.setup and need.setup:
            setup = settings.setup.call(self.subject.setup.subject.arguments(config), need.setup)
        return replace(settings.task.call(self.subject.arguments(config), need.environment), setup=setup)


def guessed_seconds(subject: Subject, configs: Mapping[str, Config]) -> dict[str, float]:
    """Return the task's own guess at each config's time; nothing unless it has one for all."""
    found = {}
    for key, config in configs.items():
        if (seconds := subject.seconds(config)) is None:
            return {}
        found[key] = seconds
    return found


def expand(sweep: SweepDefinition, options: Options, name: str) -> Plan:
    """Return only a sweep's plan, which is quick, since nothing is packed."""
    return first_plan(
        sweep, subject_of(sweep, options), strategy_of(options), name, secrets_of(sweep, options)
    )


def first_plan(
    sweep: SweepDefinition,
    subject: Subject,
    strategy: Strategy,
    name: str,
    secrets: SweepSecrets,
    earlier: RunManifest | None = None,
) -> Plan:
    try:
        revisions = strategy.revisions(sweep)
    except GitFailed as error:
        raise BadInput(f"--git: {error}") from None
    expansion = Expansion(
        sweep, subject, strategy.options, name, revisions, secrets, earlier.ids if earlier else {}
    )
    return strategy.first_plan(expansion, earlier.plan if earlier else None)


def name_of(sweep: SweepDefinition, options: Options) -> str:
    """Return the name of the sweep's file, or else of its subject."""
    file = None if sweep.origin.is_one_off else sweep.origin.file
    return file.stem if file else subject_of(sweep, options).name


def compile_sweep(
    sweep: SweepDefinition, options: Options, earlier: RunManifest | None = None, plan: Plan | None = None
) -> Job:
    """`earlier` is what last ran in the sweep's folder. A `plan` takes the place of the sweep's own grid."""
    subject = subject_of(sweep, options)
    strategy = Strategy(options) if plan else strategy_of(options)
    secrets = secrets_of(sweep, options, plan or (earlier.plan if earlier else None))
    if plan:
        secrets.check_known([plan.configs, options.build, options.packages])
        reveal = secrets.known.reveal
        options = replace(options, build=reveal(options.build), packages=reveal(options.packages))
    plan = plan or first_plan(sweep, subject, strategy, name_of(sweep, options), secrets, earlier)
    configs = strategy.possible | plan.configs
    configs = secrets.known.reveal(configs) if secrets.known.values else configs
    shared: dict[Needs, Needs] = {}  # a large grid has few distinct ones
    found = ((key, needs_of(subject, config, options)) for key, config in configs.items())
    needs = {key: shared.setdefault(need, need) for key, need in found}

    tested = subject.setup.subject if subject.setup else subject
    sweep_file = None if tested.program else sweep.origin.python_file
    shipping = Shipping(sweep, plan, options, sweep_file) if plan.revisions else None
    own = [(configs[key], need.environment) for key, need in needs.items()]
    of_setup = [(configs[key], need.setup) for key, need in needs.items() if need.setup]
    setup = launchable(tested, plan, of_setup, shipping) if subject.setup else None
    task = launchable(subject, plan, own, None if setup else shipping)
    keys = task.source.secret_variables
    secrets.known.add(key for name in keys if len(key := os.environ[name].strip()) >= SHORTEST)
    settings = SlotSettings(
        version=VERSION,
        task=task,
        setup=setup,
        setup_control=subject.setup and subject.setup.control,
        forwarded=forwarded([*options.forward_env, *keys]),
        secrets=secrets.known,
        cwd=os.getcwd(),
        driver_on_gpus={uuid: {os.getpid()} for uuid in gpus.used_by_this_process()},
        timeout=options.timeout,
        is_timeout_given="timeout" in options.given,
        screening_timeout=screening_timeout(options),
        grows=plan.grows if plan.policy.skip_larger else [],
        keep_contaminated=options.keep_contaminated,
        is_cold=options.cold,
        ranks_whole_trials=not set(TELEMETRY).isdisjoint(plan.question.ranked),
        is_profiled=options.profiled,
        has_baseline=bool(plan.baselines or sweep.baseline),
        asked=columns_asked(plan),
        start_id=token_hex(8),
    )
    is_revised = shipping.is_revised if shipping else source.never
    recipe, guesses = (
        recipe_of(settings, options, secrets),
        guessed_seconds(subject, {k: configs[k] for k in plan.configs}),
    )
    job = Job(plan, recipe, needs, subject, settings, strategy, options, is_revised, secrets, guesses)
    job.add_to_recipe(configs)
    return job


def columns_asked(plan: Plan) -> list[str]:
    limits = filter(None, [plan.question.require, plan.question.where])
    clauses = (one for text in limits for one in constraint.parse(text, may_name_baseline=True).clauses)
    return [*plan.question.ranked, *plan.question.costs, *plan.show, *(clause.column for clause in clauses)]


def screening_timeout(options: Options) -> float:
    """Return a screening's limit. Under --tune, one that took long would leave no time for the rest."""
    return (
        min(options.timeout, options.tune / 4)
        if options.tune and "timeout" not in options.given
        else options.timeout
    )


def needs_of(subject: Subject, config: Config, options: Options) -> Needs:
    """Return what a config needs. Its revision, its build and `--with` are for what is tested."""
    tested = subject.setup.subject if subject.setup else subject
    environment = tested.environment(config, options.packages).at(config.get(COMMIT))
    if options.build:
        environment = replace(environment, build=build_line(options.build, config | tested.arguments(config)))
    if subject.setup:
        return Needs(subject.resources(config), subject.environment(config), setup=environment)
    return Needs(subject.resources(config), environment)


def at_any_revision(need: Needs) -> Needs:
    """Return the needs without their revision, which comes with each block."""
    return Needs(need.resources, need.environment.at(None), need.setup and need.setup.at(None))


def launchable(
    subject: Subject, plan: Plan, runs: Sequence[tuple[Config, Environment]], shipping: Shipping | None
) -> Launchable:
    """Return what a slot needs to start the subject's process for each of these configs."""
    check_python_flags(subject.words, bool(shipping), any(one.packages for _, one in runs))
    packed = subject.pack(plan, [one for one, _ in runs], shipping.is_revised if shipping else source.never)
    if shipping:
        values = {text for config, _ in runs for text in texts_in(subject.arguments(config))}
        shipping.refuse_own_checkout([*subject.words, *subject.assigned, *values])
    packed, shipment = shipping.shipped(packed) if shipping else (packed, None)
    calls: dict[Environment, dict[str, Config]] = {}
    for config, environment in runs:
        distinct = calls.setdefault(environment.at(None), {})
        if (arguments := subject.preparation(config)) is not None:
            distinct[identity(arguments)] = arguments
    preparations = {environment: list(distinct.values()) for environment, distinct in calls.items()}
    return Launchable(packed, preparations, subject.declaration.setup, subject.program, shipment)


def recipe_of(settings: SlotSettings, options: Options, secrets: SweepSecrets) -> Recipe:
    for environment in (environment for one in settings.launchables for environment in one.environments):
        for name, text in variables.expand(dict(environment.env), os.environ).items():
            secrets.known.add_variable(name, text)
    sources = [one.source for one in settings.launchables]
    facts = {name: text for one in sources for name, text in one.code.items()}
    facts |= {"--with": " ".join(options.packages)} if options.packages else {}
    facts |= {"--cold": "given"} if options.cold else {}
    for name, text in settings.forwarded.items():  # the others say only where this machine keeps its models
        if name in ("OMP_NUM_THREADS", *options.forward_env):
            facts[f"${name}"] = text
    for name, text in facts.items():  # before any digest is taken, or that would let one guess a secret
        masked = secrets.for_recipe(text)
        facts[name] = code.digest([masked]) if text.startswith(code.DIGEST) else masked
    return Recipe(facts, Path(sources[0].home), frozenset().union(*(one.inputs for one in sources)))


def secrets_of(sweep: SweepDefinition, options: Options, earlier: Plan | None = None) -> SweepSecrets:
    return SweepSecrets(sweep, options, (earlier.seed if earlier else 0) or randbits(63))


def forwarded(named: Sequence[str]) -> dict[str, str]:
    for name in named:
        if "=" in name:
            raise BadInput(
                f"--forward-env takes a name alone; set {name.partition('=')[0]} in the environment"
            )
        if name not in os.environ:
            raise BadInput(f"--forward-env {name}: that variable is not set")
    wanted = {*named, *FORWARDED}
    if not has_rays_thread_count():
        wanted.add("OMP_NUM_THREADS")
    return {
        name: text for name, text in os.environ.items() if name in wanted or name.startswith(FORWARDED_PREFIX)
    }


def has_rays_thread_count() -> bool:
    """Return whether OMP_NUM_THREADS is the 1 that `ray submit`, `ray exec` and `ray job submit` export."""
    over_ssh = os.environ.get("PYTHONWARNINGS") == "ignore"  # Ray exports the two together
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return os.environ.get("OMP_NUM_THREADS") == "1" and (over_ssh or in_job)
