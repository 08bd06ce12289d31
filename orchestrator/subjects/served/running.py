"""A server that already runs, in the place of one that is started."""

from collections.abc import Collection, Sequence
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.model import placeholders
from orchestrator.model.config import Config
from orchestrator.model.needs import Environment, Resources
from orchestrator.model.plan import Plan
from orchestrator.model.task import Declaration
from orchestrator.model.values import number_of
from orchestrator.plan.axes import Axis
from orchestrator.plan.source import IsRevised, Source
from orchestrator.plan.subject import GridAxes, Subject
from orchestrator.subjects.served.load.lengths import is_count
from orchestrator.subjects.served.settings import Server, base_url

NOT_OURS = "raysweep does not start a server with a url, so it cannot have"


class UrlSubject(Subject):
    """Its arguments are its address and its number of GPUs. Nothing of it runs on a slot."""

    name, declaration = "server", Declaration(gpus=0)

    def __init__(self, server: Server, grid: GridAxes, folder: Path) -> None:
        self.server, self._url, self._folder = server, str(server.url), folder
        gpus = str(1 if server.gpus is None else server.gpus)
        self._gpus = placeholders.alone(gpus) or gpus
        names = [*placeholders.names(self._url, grid.texts), *[self._gpus] * (self._gpus in grid.texts)]
        self.axes = [Axis(name) for name in dict.fromkeys(names)]

    def arguments(self, config: Config) -> Config:
        gpus = config.get(self._gpus, number_of(self._gpus))
        if not is_count(gpus):
            raise BadInput(
                f"the server's gpus is a whole number from 1 or an axis, not {gpus or self._gpus!r}"
            )
        return {"url": base_url(placeholders.fill(self._url, config)), "gpus": gpus}

    def normalize(self, config: Config) -> Config:
        self.arguments(config)
        return config

    def resources(self, config: Config) -> Resources:
        return Resources(0, self.server.client_cpus)

    def environment(self, config: Config, requirements: Sequence[str] = ()) -> Environment:
        if requirements:
            raise BadInput(f"{NOT_OURS} the packages of --with")
        return Environment()

    def files(self, config: Config, is_revised: IsRevised) -> Collection[Path]:
        return []

    def pack(self, plan: Plan, configs: Collection[Config], is_revised: IsRevised) -> Source:
        facts = {"the server's url": self._url, "the server's gpus": self._gpus}
        return Source(home=str(self._folder), beside={}, task={}, code=facts)
