"""The built-in load client as a task."""

import hashlib
import inspect
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.command import own
from orchestrator.errors import BadInput
from orchestrator.model import constraint
from orchestrator.model.config import Config
from orchestrator.model.serving import METRICS
from orchestrator.model.task import Declaration
from orchestrator.plan import fingerprint, source
from orchestrator.serving import control
from orchestrator.serving.load import Load, run_load
from orchestrator.serving.load.limits import refuse_choices, refuse_hopeless_search
from orchestrator.trial import loading

SEED = "trial__seed"  # a client that has this parameter gets the trial's seed


class LoadClient:
    __name__ = "load"

    def __init__(
        self, load: Load, optional: Collection[str] = (), require: str | None = None, reset: str | None = None
    ) -> None:
        """`optional` names the axes that only some configs have. `pack` gives the other two."""
        self.load, self._optional = load, set(optional)
        self._require, self._reset = require, reset
        self.__raysweep__ = Declaration(normalize=self._checked)

    @property
    def __signature__(self) -> inspect.Signature:
        keyword, absent = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
        try:
            defaults = {axis: None if axis in self._optional else absent for axis in self.load.axes}
            return inspect.Signature([inspect.Parameter(a, keyword, default=d) for a, d in defaults.items()])
        except ValueError as error:
            raise BadInput(f"{error}; give that axis of the load another name") from None

    def _checked(self, config: Config) -> Config:
        self.load.filled(config)
        return config

    def __call__(self, /, **config: Any) -> Any:
        port = config[own.PORT]
        limits = constraint.parse(self._require, may_name_baseline=True) if self._require else None
        between_loads = partial(control.reset, self._reset, port, loading.home) if self._reset else None
        return run_load(self.load.filled(config), port, config[SEED], limits, between_loads)

    def pack(
        self, configs: Collection[Config], home: Path, require: str | None, reset: str | None
    ) -> source.Source:
        """Return the client as it travels to workers, with its files of prompts."""
        loads = {(load.prompts, load.api): load for load in map(self.load.filled, configs)}
        for load in loads.values():
            load.read_prompts(home)  # so that a bad file is refused before a server starts
        files = [home / name for name in self.load.files(configs)]
        travelling = [file for file in files if file.resolve().is_relative_to(home)]
        travelling = [file for file in travelling if file.stat().st_size <= source.LARGEST_BUNDLE // 2]
        # Goodput and capacity depend on the limits, so trials under other limits must not be mixed in.
        wanted = constraint.parse(require, may_name_baseline=True) if require else constraint.Constraint(())
        refuse_choices(wanted)
        for config in configs:
            refuse_hopeless_search(self.load.filled(config), wanted)
        limits = [str(clause) for clause in wanted.clauses if clause.column in METRICS]
        contents = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
        return source.Source(
            home=str(home),
            beside=source.read(travelling, home),
            packages={},
            task=source.reference(LoadClient(self.load, self._optional, require, reset)),
            prepare=None,
            preload=["orchestrator.serving.load.run"],
            digest=fingerprint.current([repr(self.load), *limits, *contents]),
        )
