"""Finding the code and the data that a command names, also in `sh -c '...'` and in its scripts."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from orchestrator.model.values import number_of
from orchestrator.plan import code
from orchestrator.plan.source import IsRevised

SOURCES = (*code.SCRIPTS, ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".rs", ".go")
BUILDERS = {"make", "cmake", "ninja", "cargo", "bazel"}  # what they write cannot be told from the words
WRITES_NEXT = {"-o", ">", ">>", "--out", "--output"}
SEARCH_PATH = re.compile(r"(PYTHON|LD_LIBRARY_|LIBRARY_|C)?PATH")
TOKEN = re.compile(r""">>?|[^\s'"`;&|<>()=]+""")


@dataclass(eq=False)
class Found:
    code: set[Path] = field(default_factory=set)  # it travels to workers, if it is in the command's folder
    modules: dict[Path, str] = field(default_factory=dict)  # the user's others, which each node has, by name
    relative: set[Path] = field(default_factory=set)  # any other words, as paths that may not exist
    absolute: set[Path] = field(default_factory=set)

    def paths(self, is_revised: IsRevised) -> set[Path]:
        """Return all but those that each revision brings itself."""
        return self.absolute | {f for f in (*self.code, *self.modules, *self.relative) if not is_revised(f)}


class NameFinder:
    """Searches the lines of one command. Those of a large grid mostly differ only in numbers."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._known: dict[tuple[object, ...], Found] = {}

    def find(self, words: Sequence[str], variables: dict[str, str]) -> Found:
        texts = [*variables.values(), *words]
        key = tuple(token for text in texts for token in TOKEN.findall(text) if number_of(token) is None)
        if key not in self._known:
            self._known[key] = self._search(words, variables)
        return self._known[key]

    def _search(self, words: Sequence[str], variables: dict[str, str]) -> Found:
        home, found = self._home, Found()
        on_path = [code.path_of(part, home) for part in variables.get("PYTHONPATH", "").split(":") if part]

        def follow_imports(names: Iterable[str], folder: Path) -> None:
            for file, root in code.closure(names, [folder, *on_path], is_anywhere=True).items():
                if root == folder:
                    found.code.add(file)
                else:
                    found.modules[file] = str(file.relative_to(root))

        def may_be_data(texts: set[str], folders: set[Path]) -> None:
            for text in (text for text in texts if text and number_of(text) is None):
                paths = {code.path_of(text.lstrip("@"), folder) for folder in folders}
                (found.absolute if text.startswith(("/", "~")) else found.relative).update(paths - {home})

        for before, word in pairwise(words):
            if before == "-c":
                program = code.parsed(word.encode(errors="replace"))
                follow_imports(code.imported([program]), home)
        # A value may hold spaces, or be a list. A variable that lists folders to search names no input.
        values = [text for name, text in variables.items() if not SEARCH_PATH.fullmatch(name)]
        for text in (*values, *words[1:]):
            may_be_data({text, text.partition("=")[2], *text.split(",")}, {home})
        direct = [word for word in words if word.endswith(code.SCRIPTS)] + [w for w in words[:1] if "/" in w]
        files = {file for word in direct if is_readable(file := code.path_of(word, home))}
        queue = [(" ".join([*words, *values]), home)]
        followed: set[Path] = set()  # a file that one script imports may also run as a script itself
        while queue:
            text, folder = queue.pop()
            tokens = TOKEN.findall(text)
            folders = {home, folder} | {home / token for before, token in pairwise(tokens) if before == "cd"}
            may_be_data({token for before, token in pairwise(tokens) if before not in ("cd", "-m")}, folders)
            for before, token in pairwise(tokens):
                if before == "-m" and token.replace(".", "").isidentifier():
                    follow_imports([f"{token}.__main__"], home)
                    files |= code.closure([f"{token}.__main__"], [home]).keys()
            files |= set(code_among(tokens, folders))
            for file in files - followed:
                followed.add(file)
                if file.suffix == ".py":
                    follow_imports(code.imported([code.parse(file)]), file.parent)
                    texts = {
                        text for text in code.literals([code.parse(file)]) if not os.path.isdir(home / text)
                    }
                    may_be_data(texts, {home, file.parent})
                elif is_shell_script(file):
                    script = re.sub(r"(?m)(^|\s)#.*", "", file.read_text(errors="replace"))
                    queue.append((script, file.parent))
        found.code |= followed
        return found


def code_among(tokens: list[str], folders: set[Path]) -> Iterator[Path]:
    outputs = {os.path.basename(token) for before, token in pairwise(tokens) if before in WRITES_NEXT}
    builds = not BUILDERS.isdisjoint(tokens)
    for token in (token for token in tokens if os.path.basename(token) not in outputs):
        path = re.sub(r"^(\$[^/]*)/", "./", "Makefile" if token == "make" else token)
        # After "$(dirname "$0")", a script's neighbour reads like an absolute path.
        for file in {Path(os.path.normpath(folder / path.lstrip("/"))) for folder in folders}:
            is_program = path.startswith("./") and not builds and os.access(file, os.X_OK)
            if (is_program or path.endswith(SOURCES) or token == "make") and is_readable(file):
                yield file


def is_readable(file: Path) -> bool:
    return os.path.isfile(file) and os.access(file, os.R_OK)


def is_shell_script(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix in (".sh", ".bash") or bool(re.match(rb"#!.*sh\b", stream.read(80)))
