"""Finding the code that a command reaches through a shell: in `sh -c '...'`, and in its scripts."""

import ast
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from orchestrator.command import modules
from orchestrator.model.scripts import SCRIPTS
from orchestrator.plan import imports

SOURCES = (*SCRIPTS, ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".rs", ".go")
BUILDERS = {"make", "cmake", "ninja", "cargo", "bazel"}  # what they write cannot be told from the words
WRITES_NEXT = {"-o", ">", ">>", "--out", "--output"}
TOKEN = re.compile(r""">>?|[^\s'"`;&|<>()=]+""")


class Reached(NamedTuple):
    files: set[Path]
    other_modules: list[str]  # the names after `-m` that `home` does not hold


def reached(lines: Collection[Sequence[str]], home: Path) -> Reached:
    """Return the code that these command lines name, and what shell scripts among it name in turn."""
    found: set[Path] = set()
    followed: set[Path] = set()  # a file that one script imports may also run as a script itself
    beside: dict[str, set[Path]] = {}  # by the name after `-m`
    queue = [(" ".join(words), home) for words in lines]
    for program in {word for words in lines for before, word in pairwise(words) if before == "-c"}:
        with suppress(SyntaxError, ValueError):
            found |= imports.closure(imports.imported([ast.parse(program)]), home)
    while queue:
        text, folder = queue.pop()
        files = set(named(text, {home, folder}, home))
        for name in set(module_names(text)) - beside.keys():
            beside[name] = modules.beside(name, home)
            files |= beside[name]
        for file in files - followed:
            followed.add(file)
            if file.suffix == ".py":
                found |= imports.closure(imports.imported([imports.parse(file)]), file.parent)
            elif is_shell_script(file):
                queue.append((re.sub(r"(?m)(^|\s)#.*", "", file.read_text(errors="replace")), file.parent))
    return Reached(found | followed, [name for name in beside if not beside[name]])


def module_names(text: str) -> Iterator[str]:
    for before, token in pairwise(TOKEN.findall(text)):
        if before == "-m" and token.replace(".", "").isidentifier():
            yield token


def named(text: str, folders: set[Path], home: Path) -> Iterator[Path]:
    tokens = TOKEN.findall(text)
    outputs = {os.path.basename(token) for before, token in pairwise(tokens) if before in WRITES_NEXT}
    builds = not BUILDERS.isdisjoint(tokens)
    folders = folders | {home / token for before, token in pairwise(tokens) if before == "cd"}
    for token in tokens:
        if os.path.basename(token) in outputs:
            continue
        path = re.sub(r"^(\$[^/]*)/", "./", "Makefile" if token == "make" else token)
        # After "$(dirname "$0")", a script's neighbour reads like an absolute path.
        for file in {Path(os.path.normpath(folder / path.lstrip("/"))) for folder in folders}:
            is_program = path.startswith("./") and not builds and os.access(file, os.X_OK)
            is_code = is_program or path.endswith(SOURCES) or token == "make"
            if is_code and os.path.isfile(file) and os.access(file, os.R_OK):
                yield file


def is_shell_script(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix in (".sh", ".bash") or bool(re.match(rb"#!.*sh\b", stream.read(80)))
