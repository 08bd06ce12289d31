"""Finding the user's code without importing it, and digests of code and of data."""

import ast
import hashlib
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".rb", ".pl", ".lua", ".jl", ".R")
ENGINE = str(Path(__file__).parents[1]) + os.sep
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
LARGEST_READ = 8 * 2**20  # a larger file is known by its size and its time of change
LARGEST_PACKAGE = 200  # modules. In a larger one of the user's, any edit counts
MOST_FILES = 200  # of a folder; the others are left out
DIGEST = "#"  # begins a fact of a recipe that is a digest, and so not worth showing
IMPORTERS = {"import_module", "__import__", "resolve_name", "run_module"}
DOTTED, ENTRY_POINT = re.compile(r"[\w.]{1,200}"), re.compile(r"(\w[\w.]{0,200}):[A-Za-z_][\w.]*")
NO_DATA = ("/dev/", "/proc/", "/sys/")


def is_users(path: str) -> bool:
    """Return whether code at this path is neither a library's nor raysweep's."""
    is_installed = "site-packages" in path or "dist-packages" in path
    return not is_installed and not f"{path}/".startswith((ENGINE, STANDARD_LIBRARY))


def parse(file: Path) -> ast.Module:
    return parsed(file.read_bytes())


@lru_cache(maxsize=2000)
def parsed(content: bytes) -> ast.Module:
    """Return code without its docstrings. Callers share the tree, so none may change it."""
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # it will say so itself, if it is ever imported
        return ast.Module([], [])
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return tree


def imported(code: Iterable[ast.AST], package: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the dotted names that `code` may import, at any depth."""
    nodes = [node for statement in code for node in ast.walk(statement)]
    yield from imported_by_text(nodes, package)
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*parent, *filter(None, [node.module])]
            yield from (".".join([*module, alias.name]) for alias in node.names)


def imported_by_text(nodes: Sequence[ast.AST], package: tuple[str, ...]) -> Iterator[str]:
    """Yield the module of each text like `module:Class`. If the code imports by name, any text may be one."""
    texts = texts_among(nodes)
    yield from (found[1] for text in texts if (found := ENTRY_POINT.fullmatch(text)))
    if any(getattr(node, "attr", getattr(node, "id", None)) in IMPORTERS for node in nodes):
        names = {text for text in texts if DOTTED.fullmatch(text)} - {"__main__"}
        for name in names | {start + name for start in names if start.endswith(".") for name in names}:
            if parts := [*filter(None, name.split("."))]:
                yield ".".join([*package * name.startswith("."), *parts])


def literals(code: Iterable[ast.AST]) -> set[str]:
    """Return the texts in `code` that could be a file's name."""
    texts = texts_among(node for one in code for node in ast.walk(one))
    return {text for text in texts if "." in text[1:] and len(text) < 200}


def texts_among(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def closure(
    names: Iterable[str], folders: Sequence[Path], is_anywhere: bool = False, packages: Iterable[Path] = ()
) -> dict[Path, Path]:
    """Return the files in `folders` that importing `names` reaches, each with the folder that it is in.

    With `is_anywhere`, so are the user's other modules that this process could import, as through PYTHONPATH
    or after `pip install -e`. A large package among those is returned as its folder, since parsing is slow.

    A further folder of installed libraries is left out, but for these top-level `packages` or modules.
    """
    found: dict[Path, Path] = {}
    folders = [*folders[:1], *(folder for folder in folders[1:] if not holds_libraries(folder))]
    roots = {package.stem: list(dict.fromkeys([*folders, package.parent])) for package in packages}
    roots["orchestrator"] = []
    queue, seen = list(names), set()
    while queue:
        if (name := queue.pop()) in seen:
            continue
        seen.add(name)
        parts = name.split(".")
        if parts[0] not in roots:
            roots[parts[0]] = list(dict.fromkeys([*folders, *(users_roots(parts[0]) if is_anywhere else ())]))
        for root in roots[parts[0]]:
            if root not in folders and is_large(root / parts[0]):
                found[root / parts[0]] = root
                continue
            for path in (root.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)):
                for file in (path / "__init__.py", path.parent / f"{path.name}.py"):
                    if file not in found and os.path.isfile(file):
                        found[file] = root
                        queue += imported([parse(file)], file.relative_to(root).parts[:-1])
    return found


def users_roots(top: str) -> list[Path]:
    """Return the folders of the user's from which this process would import a top-level name."""
    spec = None
    with suppress(ValueError, ImportError):  # an empty name, or a module that was made in memory
        spec = None if top in sys.stdlib_module_names else find_spec(top)
    if not spec:
        return []
    places = spec.submodule_search_locations or [spec.origin or ""] * spec.has_location
    roots = [Path(place).resolve().parent for place in places if place and is_users(str(place))]
    return [root for root in roots if not holds_libraries(root)]


def holds_libraries(folder: Path) -> bool:
    """Return whether pip has installed into this folder, as it does with `--target` too."""
    return any(folder.glob("*.dist-info"))


@cache
def is_large(package: Path) -> bool:
    return any(islice(package.rglob("*.py"), LARGEST_PACKAGE, None))


def module_digest(path: Path) -> str:
    """Return the digest of what `closure` has found."""
    if path.is_dir():
        return digest(file.read_bytes() for file in sorted(path.rglob("*.py")) if file.is_file())
    return path_digest(path) or ""


def digest(parts: Iterable[str | bytes]) -> str:
    raw = (part if isinstance(part, bytes) else part.encode(errors="replace") for part in parts)
    return DIGEST + hashlib.sha256(b"\0".join(raw)).hexdigest()[:12]


def to_digest(parts: Iterable[str]) -> str:
    """Return a fact that may hold a secret. The recipe takes its digest, once that is masked."""
    return DIGEST + "\0".join(parts)


def code_digest(code: Iterable[ast.stmt]) -> str:
    """Return a digest that ignores comments and layout."""
    return digest([ast.unparse(ast.Module(list(code), []))])


def path_digest(path: Path) -> str | None:
    """Return a digest of a file or a folder, or None if there is none. A folder's ends in a slash."""
    files = files_at(path)
    if list(files) == [path]:
        return file_digest(path, files[path])
    parts = (f"{file.relative_to(path)} {file_digest(file, status)}" for file, status in files.items())
    return f"{digest(parts)}/" if files else None


def file_digest(file: Path, status: os.stat_result) -> str:
    with suppress(OSError, RecursionError):  # as from a generated expression of thousands of terms
        if status.st_size <= LARGEST_READ:
            return code_digest(parse(file).body) if file.suffix == ".py" else digest([file.read_bytes()])
    return digest([f"{status.st_size} {status.st_mtime_ns}"])


def files_at(path: Path) -> dict[Path, os.stat_result]:
    """Return a file, or the first of the files in a folder. A folder that holds all else is no input."""
    with suppress(OSError, ValueError):
        status = path.stat()
        if f"{path}/".startswith(NO_DATA) and not f"{path}".startswith("/dev/shm/"):
            return {}
        if stat.S_ISREG(status.st_mode):
            return {path: status}
        if not any(
            Path(wide).is_relative_to(path) for wide in (Path.cwd(), Path.home(), tempfile.gettempdir())
        ):
            return {file: file.stat() for file in islice(filter(os.path.isfile, walk(path)), MOST_FILES)}
    return {}


def walk(top: Path) -> Iterator[Path]:
    """Yield a folder's files in a fixed order, without hidden ones, bytecode and run folders."""
    for folder, folders, files in islice(os.walk(top), MOST_FILES):
        is_run = ".lock" in files or "journal.jsonl" in files
        folders[:] = sorted(f for f in folders if not f.startswith((".", "__pycache__")) and not is_run)
        yield from (Path(folder, name) for name in sorted(files) if not name.startswith(".") and not is_run)


def path_of(text: str, folder: Path) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(text)))


def name_of(path: Path, folder: Path) -> str:
    """Return a path as a recipe names it: from the sweep's folder, so that the folder can move."""
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
