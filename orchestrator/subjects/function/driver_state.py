"""What the driver has that a worker's import lacks: its arguments, and settings changed after the import.

Only what was changed travels. A value such as the device must come from the worker's own import.
"""

import argparse
import ast
import base64
import dataclasses
import inspect
import pickle
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from orchestrator.plan.code import parse
from orchestrator.subjects.function import fingerprint
from orchestrator.subjects.function.fingerprint import Target, written
from orchestrator.subjects.function.object_digest import PLAIN, users_file

READS_ARGUMENTS = re.compile(r"\bparse_\w*args\(|\bargv\b")
MISSING = object()


@dataclasses.dataclass
class DriverState:
    settings: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    values: dict[str, Any] = dataclasses.field(default_factory=dict)  # what the digest must cover


def find(module: ModuleType, name: str, helpers: Iterable[Path]) -> DriverState:
    """Return the state that the function `name` of `module` needs. It imports the files `helpers`."""
    tree = parse(Path(str(module.__file__)))
    code = fingerprint.relevant(tree, [name])
    trees = {file: parse(file) for file in helpers}
    search = SettingsFinder(module, code, trees.values())
    search.arguments()
    search.changed_literals(module, tree.body)
    for other, loaded in list(sys.modules.items()):
        if other != "__main__" and loaded is not module and (file := users_file(other)) in trees:
            search.changed_literals(loaded, trees[file].body)
    if main := users_file("__main__"):
        search.main_block(parse(main))
    return search.state


class SettingsFinder:
    def __init__(self, module: ModuleType, code: list[ast.stmt], helpers: Iterable[ast.Module]) -> None:
        self.state = DriverState()
        self._module, self._code = module, code
        self._nodes = [node for statement in code for node in ast.walk(statement)]
        self._read = {n.id for n in self._nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        everything = [*self._nodes, *(node for tree in helpers for node in ast.walk(tree))]
        self._mentioned = {getattr(node, "id", None) or getattr(node, "attr", None) for node in everything}

    def arguments(self) -> None:
        """Note the values that the import takes from the command line, which workers get too."""
        scope = vars(self._module)
        for statement in self._code:
            if not isinstance(statement, ast.Assign | ast.AnnAssign):
                continue
            if not READS_ARGUMENTS.search(ast.unparse(statement)):
                continue
            for name in sorted(fingerprint.touched(statement) & self._read & scope.keys()):
                self.state.values[name] = self._used_part(name, scope[name])

    def changed_literals(self, module: ModuleType, body: list[ast.stmt]) -> None:
        """Send each global that no longer equals its literal, unless the task or the import changes it."""
        literals: dict[str, Any] = {}
        own: set[str] = set()
        for statement in body:
            if fingerprint.is_main_guard(statement):
                continue
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                if statement.name in self._mentioned or statement in self._code or statement.decorator_list:
                    own |= {target[0] for target, _ in written(statement)}
                continue
            names = fingerprint.touched(statement)
            value = literal(statement)
            if value is MISSING or names & literals.keys():
                own |= names
            literals |= dict.fromkeys(names, value)
        wanted = self._read if module is self._module else self._mentioned
        for name, value in literals.items():
            now = vars(module).get(name, value)
            if name in wanted and name not in own and repr(now) != repr(value) and not same_set(now, value):
                self._send(module, (name,))

    def main_block(self, tree: ast.Module) -> None:
        """Send what the running script sets in its `__main__` block, and in functions called there."""
        main = sys.modules["__main__"]
        block: list[ast.stmt] = [statement for statement in tree.body if fingerprint.is_main_guard(statement)]
        called = {name for statement in block for name in fingerprint.names(statement)}
        task_code = {getattr(statement, "name", None) for statement in self._code}
        block += [s for s in tree.body if isinstance(s, ast.FunctionDef) and s.name in called - task_code]
        for statement in block:
            for target, line in written(statement):
                base = vars(main).get(target[0])
                if not isinstance(base, ModuleType):
                    if main is self._module and target[0] in self._read:
                        self._send(main, target)
                elif users_file(base.__name__):
                    if len(target) > 1 and target[1] in self._mentioned:
                        self._send(base, target[1:])
                elif len(target) > 1 and base.__name__ not in ("sys", "multiprocessing"):
                    self.state.warnings.append(
                        f"line {line} of {Path(str(main.__file__)).name} changes {'.'.join(target)} in the "
                        "driver, and trials do not run it. Move it into the task, or to the top of the file"
                    )

    def _send(self, module: ModuleType, target: Target) -> None:
        value: Any = module
        for step in target:
            value = getattr(value, step, MISSING)
        name = ".".join(target if module is self._module else (module.__name__, *target))
        if value is MISSING or inspect.ismethod(value):
            return
        pickled = None
        with suppress(pickle.PicklingError, AttributeError, TypeError, RecursionError):
            pickled = pickle.dumps(value) if is_setting(value) else None
        if pickled is None:
            self.state.warnings.append(
                f"{name} was set after the import, and a {type(value).__name__} is not sent to trials. "
                "Build it in the task, or at the top of the file"
            )
            return
        owner = "__main__" if module is self._module else module.__name__
        text = base64.b64encode(pickled).decode()
        self.state.settings.append({"module": owner, "path": list(target), "pickle": text})
        self.state.values[name] = self._used_part(name, value)

    def _used_part(self, name: str, value: Any) -> Any:
        """Return only the arguments that the task reads, so that one such as --repeats is no change to it."""
        if not isinstance(value, argparse.Namespace):
            return value
        uses = [n for n in self._nodes if getattr(n, "id", None) == name and isinstance(n.ctx, ast.Load)]  # type: ignore[attr-defined]
        fields = [node.attr for node in self._nodes if isinstance(node, ast.Attribute) and node.value in uses]
        return {key: item for key, item in vars(value).items() if key in fields or len(uses) > len(fields)}


def literal(statement: ast.stmt) -> Any:
    if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        if all(isinstance(target, ast.Name) for target in targets):
            with suppress(ValueError, TypeError):
                return ast.literal_eval(statement.value)
    return MISSING


def same_set(one: Any, other: Any) -> bool:
    return isinstance(one, set) and isinstance(other, set) and one == other


def is_setting(value: Any) -> bool:
    """Return whether `value` is plain enough to send: no model, tensor or open file."""
    if isinstance(value, (*PLAIN, Enum, type)) or inspect.isroutine(value):
        return True
    if isinstance(value, dict):
        return all(map(is_setting, [*value, *value.values()]))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(is_setting, value))
    if dataclasses.is_dataclass(value):
        return all(is_setting(getattr(value, field.name)) for field in dataclasses.fields(value))
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return is_setting(vars(value))
    return type(value).__name__ in ("dtype", "device")
