"""A Python function as the subject."""

import ast
import inspect
import os
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model.config import Config
from orchestrator.model.plan import Plan
from orchestrator.model.task import annotations, declared
from orchestrator.plan import code, source
from orchestrator.plan.axes import REQUIRED, Axis
from orchestrator.plan.source import IsRevised, Source
from orchestrator.plan.subject import GridAxes, Subject, texts_in
from orchestrator.subjects.function import driver_state, fingerprint
from orchestrator.subjects.function.object_digest import Description, users_file
from orchestrator.subjects.function.variants import timed_variant


class FunctionSubject(Subject):
    def __init__(self, function: Any, grid: GridAxes, sweep_file: Path | None, folder: Path) -> None:
        """`folder` has the user's modules, if there is no sweep file."""
        if not callable(function):
            raise BadInput(f"a task must be a function, not {function!r}")
        self.function, self.declaration = function, declared(function)
        self.name = getattr(function, "__name__", type(function).__name__)
        self.rank_axis = self.declaration.ranks if isinstance(self.declaration.ranks, str) else None
        self._sweep_file, self._home = sweep_file, sweep_file.parent if sweep_file else folder

        parameters, kinds = inspect.signature(function).parameters.values(), annotations(function)
        if any(p.kind is p.POSITIONAL_ONLY for p in parameters):
            raise BadInput("a task's parameters are passed by name, so none can be positional-only")
        named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        self.axes = [
            Axis(name, kinds.get(name, Any), REQUIRED if p.default is p.empty else p.default)
            for name, p in named.items()
        ]
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        others = [name for name in grid.texts if self.takes_any and name not in named]
        self._optional = [name for name in others if name in grid.optional]
        self.axes += [Axis(name, default=None if name in self._optional else REQUIRED) for name in others]
        self._named: dict[str, list[Path]] = {}  # by the text that names them

    def declare(self, plan: Plan) -> Plan:
        return replace(plan, is_ab=getattr(self.function, "func", None) is timed_variant)

    def arguments(self, config: Config) -> Config:
        given = super().arguments(config)
        return {
            axis: value for axis, value in given.items() if value is not None or axis not in self._optional
        }

    def files(self, config: Config, is_revised: IsRevised) -> Collection[Path]:
        texts = list(texts_in(self.arguments(config)))
        for text in set(texts) - self._named.keys():
            self._named[text] = self._named_by(text, is_revised)
        return [path for text in texts for path in self._named[text]]

    def _named_by(self, text: str, is_revised: IsRevised) -> list[Path]:
        """A text may be a path from where the sweep starts, or a file or a module beside the sweep file."""
        paths, module = [code.path_of(text, Path.cwd())], text.partition(":")[0]
        paths += filter(os.path.isfile, [code.path_of(text, self._home)])
        reached = code.closure([module] * module.replace(".", "").isidentifier(), [self._home])
        for path in (path for path in paths if path.suffix == ".py" and os.path.isfile(path)):
            reached |= code.closure(code.imported([code.parse(path)]), [path.parent, self._home])
        own = [file for file in [*paths, *reached] if not is_revised(file) and file != self._sweep_file]
        return [paths[0], *own] if os.path.isabs(text) else own

    def pack(self, plan: Plan, configs: Collection[Config], is_revised: IsRevised) -> Source:
        home, sweep_file, prepare = self._home, self._sweep_file, self.declaration.prepare
        place, environments = locate(self.function), set(map(self.environment, configs))
        places = list(filter(None, [place, prepare and locate(prepare)]))
        statements, parts, wanted = self._own_code(place)
        wanted += [module for one in environments for module in one.preload]
        on_path = {part for one in environments for part in dict(one.env).get("PYTHONPATH", "").split(":")}
        folders = [home, *(one.root for one in places), *(Path(part).resolve() for part in on_path if part)]
        used = code.closure(wanted, list(dict.fromkeys(folders)), True, [one.package for one in places])
        used = {file: root for file, root in sorted(used.items()) if file != sweep_file}

        facts, state = {"the task's code": code.to_digest(parts)}, driver_state.DriverState()
        for file in (file for file in used if not is_revised(file)):
            name = f"the task's code in {file.relative_to(used[file])}"  # two folders may have this name
            facts[name] = code.digest([facts.get(name, ""), code.module_digest(file)])
        if place:
            state = driver_state.find(
                sys.modules[place.module], place.name, filter(Path.is_file, used.keys() - {place.file})
            )
        for name, value in state.values.items():
            facts[f"the task's setting {name}"] = code.to_digest(Description(value, sweep_file).parts)

        packages: dict[str, bytes] = {}
        for other in (one for one in places if one.root != home):
            packages |= source.read(source.tree(other.package), other.root, is_revised)
        texts = code.literals([*statements, *(code.parse(file) for file in used if used[file] == home)])
        named = {code.path_of(text, folder) for text in texts for folder in (home, Path.cwd())} - {sweep_file}
        of_axes = {
            file for config in configs for file in self.files(config, is_revised) if file.suffix == ".py"
        }
        beside = {*self._beside(wanted), *(f for f in of_axes if f.is_relative_to(home) and f.is_file())}
        return Source(
            home=str(home),
            beside=source.read(beside, home, is_revised),
            task=reference(self.function, is_revised),
            code=facts,
            inputs=frozenset(path for path in named if not is_revised(path) and not os.path.isdir(path)),
            packages=packages,
            prepare=prepare and reference(prepare, is_revised),
            argv=list(sys.argv),
            settings=state.settings,
            warnings=state.warnings,
        )

    def _own_code(self, place: "Definition | None") -> tuple[list[ast.stmt], list[str], list[str]]:
        """Return the sweep file's statements that count, the parts of a digest, and the modules imported."""
        if place and place.file != self._sweep_file and place.module != "__main__":
            return [], [place.name], [place.module]
        file = place.file if place else self._sweep_file
        statements = fingerprint.relevant(code.parse(file), [place.name] if place else []) if file else []
        described = Description(None if place else self.function, self._sweep_file)
        modules = [*code.imported(statements), *described.modules]
        return statements, [code.code_digest(statements), *described.parts], modules

    def _beside(self, wanted: list[str]) -> set[Path]:
        """Return the files that travel. A computed name cannot be traced, so all modules of the folder do."""
        home = self._home
        found = {file for file in home.glob("*.py") if file.is_file() and os.access(file, os.R_OK)}
        at_import = code.imported([code.parse(self._sweep_file)]) if self._sweep_file else ()
        scope = [self.function, *getattr(self.function, "__globals__", {}).values()]
        in_scope = [v.__name__ if inspect.ismodule(v) else getattr(v, "__module__", None) for v in scope]
        reached = code.closure([*wanted, *at_import, *filter(users_file, in_scope)], [home])  # type: ignore[list-item]
        return found.union(
            *(source.tree(home / top) for top in {f.relative_to(home).parts[0] for f in reached})
        )


@dataclass(frozen=True)
class Definition:
    """Where importing a file defines a function."""

    file: Path
    root: Path  # the folder on sys.path through which `module` is found
    module: str
    name: str

    @property
    def package(self) -> Path:
        """The top-level package that holds it, or its module."""
        return self.root / self.file.relative_to(self.root).parts[0]


def locate(function: Callable[..., Any]) -> Definition | None:
    """Return None for a closure, or a function of a notebook."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    name, path = getattr(function, "__qualname__", ""), getattr(module, "__file__", None)
    if not module or not path or not path.endswith(".py") or getattr(module, name, None) is not function:
        return None
    file = Path(path).resolve()
    top_level = code.parse(file).body if file.exists() else []
    if not any(isinstance(s, ast.FunctionDef) and s.name == name for s in top_level):
        return None
    depth = module.__name__.count(".") + (file.name == "__init__.py")
    return Definition(file, file.parents[depth], module.__name__, name)


def reference(function: Callable[..., Any], is_revised: IsRevised) -> dict[str, str]:
    """Return how a worker finds a function."""
    if not (place := locate(function)):
        return source.pickled(function)
    if place.file.parent == place.root and not is_revised(place.file):
        return {"file": place.file.name, "name": place.name}
    return {"module": place.module, "name": place.name}
