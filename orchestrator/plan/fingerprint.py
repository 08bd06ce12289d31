"""A digest of the task's code that ignores comments, layout and the grid beside it."""

import ast
import hashlib
import types
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]


def current(parts: Iterable[str]) -> str:
    """Return today's digest. The first version, which `digest` alone gives, has no prefix."""
    return f"v2-{digest(parts)}"


def text(code: Iterable[ast.stmt]) -> str:
    """`code` without comments and docstrings, in one layout."""
    module = ast.Module(list(code), [])
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return ast.unparse(module)


def relevant(module: ast.Module, name: str, with_setup: bool = False) -> list[ast.stmt]:
    """Return the statements of a sweep file that can affect the function `name`.

    `with_setup` adds the file's own functions that it calls for their effect. The first digest left them out.
    """
    statements = [part for s in module.body if not is_main_guard(s) for part in one_name_each(s)]
    libraries = {n for s in statements if isinstance(s, ast.Import | ast.ImportFrom) for n in touched(s)}
    needed, kept = {name}, set()
    for index, statement in enumerate(statements):
        # `torch.set_num_threads(1)` changes the task without being named by it.
        calls_engine = not {"Sweep", "orchestrator"}.isdisjoint(names(statement))
        if not isinstance(statement, ast.Import | ast.ImportFrom) and not calls_engine:  # noqa: SIM102
            if touched(statement) & libraries:
                kept.add(index)
                needed |= names(statement)
    if with_setup:
        functions = {s.name for s in statements if isinstance(s, ast.FunctionDef)}
        called = {n for s in statements if isinstance(s, ast.Expr) for n in touched(s)}
        needed |= called & functions
    while more := {i for i, s in enumerate(statements) if i not in kept and touched(s) & {*needed, "*"}}:
        kept |= more
        needed = needed.union(*(names(statements[index]) for index in more))
    return [statements[index] for index in sorted(kept)]


def is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def one_name_each(statement: ast.stmt) -> Iterator[ast.stmt]:
    if isinstance(statement, ast.ImportFrom):
        yield from (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
    elif isinstance(statement, ast.Import):
        yield from (ast.Import([alias]) for alias in statement.names)
    else:
        yield statement


def names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def touched(node: ast.AST) -> set[str]:
    """The global names that running `node` binds, or may change through a method or an attribute."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.split(".")[0]}
    if isinstance(node, ast.comprehension | ast.Lambda):
        return set()
    if isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        base: Any = node
        while isinstance(base, ast.Expr | ast.Attribute | ast.Subscript | ast.Call):
            base = base.func if isinstance(base, ast.Call) else base.value
        if isinstance(base, ast.Name):
            return {base.id}
    return set().union(*map(touched, ast.iter_child_nodes(node)))


def of_object(value: Any, seen: set[int]) -> Iterator[str]:
    """Yield what the first digest covered of a task with no file. Old folders need it unchanged."""
    if isinstance(value, bool | int | float | str | bytes | None):
        yield repr(value)
    elif id(value) not in seen:
        seen.add(id(value))
        for part in parts_of(value):
            yield from of_object(part, seen)


def parts_of(value: Any) -> list[Any]:
    if isinstance(value, types.CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, types.FunctionType):
        return [value.__code__, *(value.__defaults__ or ()), *referred(value)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, dict):
        return [*value, *value.values()]
    return list(value) if isinstance(value, list | tuple) else []


def referred(function: Callable[..., Any]) -> list[Any]:
    def used(code: types.CodeType) -> Iterator[str]:
        yield from code.co_names
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                yield from used(inner)

    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += [function.__globals__.get(name) for name in used(function.__code__)]
    return [v for v in values if getattr(v, "__module__", function.__module__) == function.__module__]
