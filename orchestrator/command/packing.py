"""The files of a command that are its code: they travel to workers, and a change to them is noticed."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from orchestrator.command import modules, scripts
from orchestrator.command.task import NUMBER, Command
from orchestrator.model.config import Config
from orchestrator.model.scripts import SCRIPTS
from orchestrator.model.task import declared
from orchestrator.plan import fingerprint, imports, source


def pack(
    command: Command, configs: Collection[Config], is_revised: source.IsRevised = source.never
) -> source.Source:
    """Pack a command's files, but for those that each revision brings itself."""
    home, template = Path(command.folder), command.template
    named = sorted(set(code(command, configs)))
    lines = {tuple(command.words(config)) for config in configs}
    reached = scripts.reached(distinct(lines), home)
    files = [file for file in sorted(reached.files.union(named)) if not is_revised(file)]
    # These do not travel: each node imports its own copy.
    elsewhere = {file for name in reached.other_modules for file in modules.elsewhere(name)}
    watched = files + [file for file in sorted(elsewhere) if not is_revised(file)]
    ours = [f for f in files if f.is_relative_to(home) and f.stat().st_size <= source.LARGEST_BUNDLE // 2]
    packages = {home / f.relative_to(home).parts[0] for f in ours if f.with_name("__init__.py").exists()}
    patterns = {name: pattern.pattern for name, pattern in command.patterns.items()}
    checked = [command.check_output] if command.check_output else []
    checked += [repr((results.source, results.rows, results.key))] if (results := command.results) else []
    first = f"(Template(env={template.env!r}, words={template.words!r}), {patterns!r})"
    prepare = declared(command).prepare
    return source.Source(
        home=str(home),
        beside=source.read(
            {*ours, *(file for top in packages for file in source.tree(top))}, home, is_revised
        ),
        packages={},
        task=source.reference(command),
        prepare=source.reference(prepare) if prepare else None,
        preload=[],
        digest=fingerprint.current(
            [repr((template.stored, template.words, patterns)), *checked, *map(content, watched)]
        ),
        first_digest=None
        if template.has_variables
        else fingerprint.digest([first, *checked, *map(content, named)]),
        warnings=template.warnings,
    )


def distinct(lines: Iterable[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """Return the lines that may name different files. A large grid's lines mostly differ only in numbers."""
    return {tuple(word for word in line if not NUMBER.fullmatch(word)) for line in lines}


def code(command: Command, configs: Collection[Config]) -> Iterator[Path]:
    """Scripts, the modules beside them that they import, and a program given by its path.

    Any other file that the command names may be its output, which changes with every trial.
    """
    home, words = Path(command.folder), command.template.words
    for index, word in enumerate(words):
        for text in {
            command.filled(word, config) for config in configs if command.template.axes_in(word)
        } or [command.filled(word, {})]:
            if index and words[index - 1] == "-m":
                if text.replace(".", "").isidentifier():
                    yield from modules.beside(text, home)
            elif text.endswith(SCRIPTS) or (index == 0 and "/" in text):
                file = Path(os.path.normpath(home / text))
                if os.path.isfile(file) and os.access(file, os.R_OK):
                    yield file
                    if file.suffix == ".py":
                        yield from imports.closure(imports.imported([imports.parse(file)]), file.parent)


def content(file: Path) -> str:
    if file.suffix == ".py":
        return fingerprint.text(imports.parse(file).body)
    return hashlib.sha256(file.read_bytes()).hexdigest()
