"""A server with its client as the subject. The slot starts the server, and a trial runs only the client."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model import constraint, placeholders
from orchestrator.model.config import Config
from orchestrator.model.needs import Environment, Resources
from orchestrator.model.placeholders import PORT, SEED
from orchestrator.model.plan import Plan
from orchestrator.model.question import Metric, Objective
from orchestrator.model.serving import (
    ANSWER_SHARE,
    CACHED_SHARE,
    CAPACITY,
    FAILED,
    FITTING_SHARE,
    METRICS,
    PRICE,
    PROMPT_SHARE,
    SHORTEST_SHARE,
    TOKEN_RATE,
    UNITS,
)
from orchestrator.model.task import Declaration
from orchestrator.plan import code, source
from orchestrator.plan.axes import REQUIRED, Axis
from orchestrator.plan.options import Options
from orchestrator.plan.source import IsRevised, Source
from orchestrator.plan.subject import GridAxes, SetUp, Subject, texts_in
from orchestrator.subjects.command.subject import Command, CommandSubject
from orchestrator.subjects.served import settings, target
from orchestrator.subjects.served.control import LoadClient, ServerProgram
from orchestrator.subjects.served.load.limits import refuse_choices, refuse_hopeless_search
from orchestrator.subjects.served.load.search import RUNGS_PER_DOUBLING
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.running import NOT_OURS, UrlSubject
from orchestrator.subjects.served.settings import Server
from orchestrator.subjects.served.target import Target

SHOWN = ["ttft_p95_ms", "tpot_p95_ms", FAILED]
NEEDS_RESET = "a server with a url needs a reset that clears its caches"
NO_RESET = "If it has no cache, give a command that does nothing: reset: 'true'"
OTHER_CONTEXTS = (
    "the servers' contexts differ, so they would be compared on different requests. "
    "Give the load the smallest context as context_tokens, and use a new --out"
)


@dataclass(frozen=True)
class ServerControl:
    """What a slot must know of the server."""

    server: Server
    client_takes: list[str]  # of the port and the seed
    load: Load | None  # if the client is the built-in one

    @property
    def prompts_follow_seed(self) -> bool:
        """Whether two loads send the same requests only if they have one seed."""
        return self.load is not None

    def client_arguments(self, arguments: Config, seed: int, server: Target) -> Config:
        own = {PORT: target.port_of(server.url), SEED: seed}
        own = {name: own[name] for name in self.client_takes}
        return arguments | own | ({target.ARGUMENT: asdict(server)} if self.load else {})

    def api_key(self, arguments: Config, environment: Mapping[str, str]) -> str | None:
        """Return the key of a load with these arguments, which `ready` and `reset` may need too."""
        return self.load.filled(arguments).api_key(environment) if self.load else None

    def can_share(self, seed: int, earlier: Collection[int], is_cold: bool) -> bool:
        """Return whether a load may use a server that has had loads with the `earlier` seeds.

        It must not find its prompts in that server's cache, nor its kernels under --cold.
        """
        return not is_cold and (bool(self.server.reset) or (self.prompts_follow_seed and seed not in earlier))

    def starts(self, seeds: Iterable[int], is_cold: bool) -> int:
        """Return how often a server starts for these loads of one repeat."""
        if self.server.url:
            return 0
        count, earlier = 0, set[int]()
        for seed in seeds:
            if not earlier or not self.can_share(seed, earlier, is_cold):
                count, earlier = count + 1, set()
            earlier.add(seed)
        return count


class ServerSubject(CommandSubject):
    role = "the server's command"

    def __init__(self, server: Server, grid: GridAxes, folder: Path) -> None:
        command = Command(server.command, gpus=server.gpus, cpus=server.cpus, accelerator=server.accelerator)
        super().__init__(command, grid, folder, None, ServerProgram)
        self.server = server


def server_subject(
    server: Server, grid: GridAxes, folder: Path, options: Options
) -> ServerSubject | UrlSubject:
    settings.check(server)
    if not server.url:
        return ServerSubject(server, grid, folder)
    if options.git is not None or options.cold:
        raise BadInput(f"{NOT_OURS} {'the empty caches of --cold' if options.cold else 'revisions'}")
    return UrlSubject(server, grid, folder)


class ServedSubject(Subject):
    """It has the axes of both, the server's hardware, and otherwise is its client."""

    def __init__(self, server: ServerSubject | UrlSubject, client: Subject) -> None:
        if client.declaration.ranks is not None:
            raise BadInput(settings.NO_RANKS)
        self._server, self._client = server, client
        self.name, self.function, self.declaration = server.name, client.function, client.declaration
        self.program, self.shared_file = client.program, client.shared_file
        axes = {axis.name: axis for axis in server.axes}
        for axis in client.axes:  # an annotation of the client's decides how a value is read
            is_servers = axis.kind is Any and axis.name in axes
            axes[axis.name] = replace(axis, texts=axes[axis.name].texts) if is_servers else axis
        takes = [name for name in (PORT, SEED) if axes.pop(name, None) or client.takes_any]
        self.axes = list(axes.values())
        load = client.load if isinstance(client, LoadSubject) else None
        self.setup = SetUp(server, ServerControl(server.server, takes, load))
        if server.server.url and not server.server.reset and not load:
            raise BadInput(f"{NEEDS_RESET}, since the client may send the same prompts each time. {NO_RESET}")

    @property
    def why_one_at_a_time(self) -> str | None:
        return "the server already runs" if self._server.server.url else super().why_one_at_a_time

    def declare(self, plan: Plan) -> Plan:
        return self._client.declare(plan)

    def arguments(self, config: Config) -> Config:
        return self._client.arguments(config)

    def normalize(self, config: Config) -> Config:
        own = {axis.name: config[axis.name] for axis in self._client.axes if axis.name in config}
        server, load = self._server.server, self.setup and self.setup.control.load
        if server.url and not server.reset and load and load.filled(config).shared_prefix is True:
            raise BadInput(f"{NEEDS_RESET}, since a file's prompts are sent unchanged. {NO_RESET}")
        return self._server.normalize(config | self._client.normalize(own))

    def resources(self, config: Config) -> Resources:
        server, own = self._server.server, self._server.resources(config)
        return own if server.url else replace(own, client_cpus=server.client_cpus)

    def environment(self, config: Config, requirements: Collection[str] = ()) -> Environment:
        return self._client.environment(config)

    def files(self, config: Config, is_revised: IsRevised) -> Collection[Path]:
        return self._client.files(config, is_revised)

    def pack(self, plan: Plan, configs: Collection[Config], is_revised: IsRevised) -> Source:
        packed = self._client.pack(plan, configs, is_revised)
        reset = self._server.server.reset
        return replace(packed, code=packed.code | ({"the server's reset": reset} if reset else {}))


class LoadSubject(Subject):
    """The built-in client."""

    name, takes_any, declaration = "load", True, Declaration()

    def __init__(self, load: Load, grid: GridAxes, folder: Path, reset: str | None) -> None:
        self.load, self._folder, self._reset = load, folder, reset
        self.function = LoadClient(load, None, reset)
        names = dict.fromkeys(
            n for text in texts_in(vars(load)) for n in placeholders.names(text, grid.texts)
        )
        self.axes = [Axis(name, default=None if name in grid.optional else REQUIRED) for name in names]

    def normalize(self, config: Config) -> Config:
        self.load.filled(config)
        return config

    def declare(self, plan: Plan) -> Plan:
        objective = plan.question.objective
        if not objective:
            searches = {self.load.filled(config).is_search for config in plan.configs.values()}
            if len(searches) > 1:
                raise BadInput(
                    f"only the loads that search have a {CAPACITY}. Sweep them apart from the others, "
                    "or name the metric to rank by, with maximize or minimize"
                )
            objective = Objective(CAPACITY if True in searches else TOKEN_RATE, maximize=True)
        known = {name: Metric(name, unit) for name, unit in UNITS.items()} | plan.metrics
        known[CAPACITY] = replace(known[CAPACITY], resolution=math.log(2) / RUNGS_PER_DOUBLING)
        pressures = [
            text for text in (self.load.concurrency, self.load.rate, self.load.speed) if isinstance(text, str)
        ]
        reuses_prefixes = bool(self.load.trace or self.load.shared_prefix or self.load.turns != 1)
        return replace(
            plan,
            # A server that drops its hardest requests, or cuts them short, serves the rest faster.
            question=replace(
                plan.question,
                objective=objective,
                implied=[f"{FAILED}==0"],
                amounts={ANSWER_SHARE: SHORTEST_SHARE, PROMPT_SHARE: SHORTEST_SHARE, FITTING_SHARE: 1.0},
                alike={FITTING_SHARE: OTHER_CONTEXTS} if self.load.trace else {},
            ),
            metrics=known,
            show=plan.show or [*SHOWN, *[CACHED_SHARE] * reuses_prefixes, *[PRICE] * bool(self.load.price)],
            is_load=True,
            load_axis=next(
                (axis for axis in map(placeholders.alone, pressures) if axis in plan.varying), None
            ),
        )

    def files(self, config: Config, is_revised: IsRevised) -> Collection[Path]:
        file = self.load.filled(config).file
        return [code.path_of(file, self._folder)] if file and file != self.load.file else []

    def pack(self, plan: Plan, configs: Collection[Config], is_revised: IsRevised) -> Source:
        home, require = self._folder, plan.question.require
        wanted = constraint.parse(require, may_name_baseline=True) if require else constraint.Constraint(())
        refuse_choices(wanted)
        loads = list(map(self.load.filled, configs))
        for load in loads:
            refuse_hopeless_search(load, wanted)
        for load in {(load.prompts, load.api): load for load in loads}.values():
            load.read_prompts(home)  # so that a bad file is refused before a server starts
        traces = {name: load.read_trace(home) for name, load in {one.trace: one for one in loads}.items()}
        for load in {(load.trace, load.requests, load.context_tokens): load for load in loads}.values():
            if trace := traces[load.trace]:
                load.fitting_part(trace)
        files = {code.path_of(load.file, home) for load in loads if load.file}
        small = [
            f for f in files if f.is_relative_to(home) and f.stat().st_size <= source.LARGEST_BUNDLE // 2
        ]
        facts = {
            f"the load's {key}": str(value) for key, value in vars(self.load).items() if value is not None
        }
        # Goodput and capacity depend on the limits, so trials under other limits must not be mixed in.
        if limits := [str(clause) for clause in wanted.clauses if clause.column in METRICS]:
            facts["the load's limits"] = " and ".join(limits)
        is_fixed = not placeholders.names(str(self.load.file), plan.axes)
        return Source(
            home=str(home),
            beside=source.read(small, home),
            task=source.pickled(LoadClient(self.load, require, self._reset, plan.seed)),
            code=facts,
            inputs=frozenset(files if is_fixed else ()),
            secret_variables=sorted({str(load.api_key_env) for load in loads if load.api_key()}),
            preload=["orchestrator.subjects.served.load.run"],
        )
