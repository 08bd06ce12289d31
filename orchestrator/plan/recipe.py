"""`Recipe`: what must be equal for two trials to be pooled, as plain facts that a resume can compare."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from orchestrator.model.columns import CODE, PROCESS, SETUP_START
from orchestrator.model.config import identity
from orchestrator.model.needs import Resources
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.plan import code

Facts = dict[str, str]  # each by a name that reads well in a message
FILE = "the file "  # begins the name of an input's fact


@dataclass
class Recipe:
    """Each trial keeps two digests, of the code and of its config's facts, and run.json has the facts."""

    code: Facts  # the same for all configs: code, commands, settings and packages
    folder: Path = field(compare=False)  # files are named from here
    inputs: frozenset[Path]  # the paths that all configs name. Most are no files, but just words
    configs: dict[str, Facts] = field(
        default_factory=dict
    )  # by id: its hardware, and the files that it names
    _named: dict[str, frozenset[Path]] = field(default_factory=dict)  # by id: the paths that its values name
    _digests: dict[Path, str | None] = field(default_factory=dict)  # as they were before any trial
    _known: dict[object, Facts] = field(default_factory=dict)
    _setup_began: dict[str, float] = field(default_factory=dict)

    def add(self, key: str, resources: Resources, named: Collection[Path]) -> None:
        """Take on a config, with the hardware that it asks for and the paths that its values name."""
        self._named[key] = own = frozenset(named) - self.inputs
        if (resources, own) not in self._known:
            for path in (self.inputs | own) - self._digests.keys():
                self._digests[path] = code.path_digest(path)
            files = {self._name(path): self._digests[path] for path in sorted(self.inputs | own)}
            hardware = {name: value for name, value in vars(resources).items() if value or name == "gpus"}
            self._known[resources, own] = {
                name: str(v) for name, v in (hardware | files).items() if v is not None
            }
        self.configs[key] = self._known[resources, own]

    def _name(self, path: Path) -> str:
        return FILE + code.name_of(path, self.folder)

    @cached_property
    def _shared_names(self) -> set[str]:
        return set(map(self._name, self.inputs))

    @cached_property
    def code_id(self) -> str:
        return identity(self.code)

    def by_digest(self) -> dict[str, Facts]:
        """Return every set of facts that a trial of this start can name."""
        return {identity(facts): facts for facts in (self.code, *self._known.values())}

    def stamped(self, trial: Trial) -> Trial:
        """Return a trial that has just ended, with its digests and the named files that changed meanwhile."""
        began = trial.columns.get("trial__started", float("inf"))
        if process := trial.columns.get(PROCESS):  # what its set-up wrote at its start counts too
            began = self._setup_began.setdefault(process, began - trial.columns.get(SETUP_START, 0))
        written = {}
        for path in self.inputs | self._named[trial.key]:
            if any(status.st_ctime >= began for status in code.files_at(path).values()):
                written[self._name(path)] = code.path_digest(path) or ""
        columns = trial.columns | {CODE: self.code_id}
        return replace(trial, recipe=identity(self.configs[trial.key]), written=written, columns=columns)

    def is_own_file(self, fact: str) -> bool:
        """Return whether a fact is about a file that only some configs name."""
        return fact.startswith(FILE) and fact not in self._shared_names


class Earlier:
    """What a folder's trials ran with."""

    def __init__(self, trials: Iterable[Trial], recipes: Mapping[str, Facts]) -> None:
        self._recipes = recipes
        trials = [trial for trial in trials if trial.recipe in recipes]
        good = [trial for trial in trials if trial.status is Status.OK]
        naming = Counter(name for trial in good for name in recipes[trial.recipe])
        writing = Counter(name for trial in good for name in trial.written)
        # A file is the trials' output if one made it, or most rewrote it. A single change is the user's edit.
        self._outputs = {name for name in writing if 2 * writing[name] > naming[name]}
        self._outputs |= {name for t in trials for name in t.written if name not in recipes[t.recipe]}
        # So is a folder that any wrote to, as to a cache.
        self._outputs |= {name for t in trials for name, digest in t.written.items() if digest.endswith("/")}
        # What the very first trial rewrote, as a build does, is what all the others ran with.
        self._built = good[0] if good else None

    def code_changes(self, trial: Trial, now: Recipe) -> dict[str, str]:
        """Return how the code differs from a trial's: a phrase for each fact."""
        if (then := self._recipes.get(trial.columns.get(CODE, ""))) is None:
            return {"": "raysweep's version (an older one kept no record of what its trials ran with)"}
        return changes(then, now.code)

    def config_changes(self, trial: Trial, now: Recipe, key: str | None = None) -> dict[str, str]:
        """Return the same for the hardware and the files of its config, or of the config `key`."""
        if (then := self._recipes.get(trial.recipe)) is None:
            return {}
        if first := self._built:
            before = self._recipes[first.recipe]
            then = then | {
                name: new
                for name, new in first.written.items()
                if name in then and then[name] == before.get(name)
            }
        found = changes(then, now.configs[key or trial.key])
        return {name: phrase for name, phrase in found.items() if name not in self._outputs}

    def shared_changes(self, trial: Trial, now: Recipe) -> dict[str, str]:
        """Return the same for the files that all configs name, when the trial's own has left the grid."""
        found = self.config_changes(trial, now, next(iter(now.configs)))
        return {
            name: text for name, text in found.items() if name.startswith(FILE) and not now.is_own_file(name)
        }

    def has_changed(self, trial: Trial, now: Recipe) -> bool:
        return bool(self.code_changes(trial, now) or self.config_changes(trial, now))


def changes(old: Facts, new: Facts) -> dict[str, str]:
    """Return a phrase, such as "cpus 1 → 2", for each fact that differs."""
    found = {}
    for name in (name for name in old | new if old.get(name) != new.get(name)):
        before, after = (facts.get(name, "not given") for facts in (old, new))
        is_digest = before.startswith(code.DIGEST) or after.startswith(code.DIGEST)
        found[name] = name if is_digest else f"{name} {before} → {after}"
    return found
