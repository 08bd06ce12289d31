"""Finding the source files that a module imports, without importing anything."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path


def parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # it will say so itself, if it is ever imported
        return ast.Module([], [])


def imported(code: Iterable[ast.AST], package: tuple[str, ...] = ()) -> Iterator[str]:
    """The dotted names that `code` may import, at any depth."""
    for node in (node for statement in code for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*parent, *filter(None, [node.module])]
            yield from (".".join([*module, alias.name]) for alias in node.names)


def closure(names: Iterable[str], root: Path, within: str | None = None) -> set[Path]:
    """The files under `root` that importing `names` reaches; with `within`, in that package alone."""
    found: set[Path] = set()
    queue = list(names)
    while queue:
        parts = queue.pop().split(".")
        if parts[0] == "orchestrator" or within not in (None, parts[0]):
            continue
        for depth in range(1, len(parts) + 1):
            path = root.joinpath(*parts[:depth])
            for file in (path / "__init__.py", path.parent / f"{path.name}.py"):
                if file not in found and file.is_file():
                    found.add(file)
                    queue += imported([parse(file)], file.relative_to(root).parts[:-1])
    return found
