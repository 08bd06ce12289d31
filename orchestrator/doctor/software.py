"""Which of raysweep's extras are installed, and whether PyTorch can use the GPUs."""

import platform
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

from orchestrator.doctor.finding import Finding
from orchestrator.version import VERSION


def version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def examine(has_gpu: bool) -> Iterator[Finding]:
    yield Finding("ok", f"raysweep {VERSION}, Python {platform.python_version()}, Ray {version('ray')}")
    if not version("raysweep"):
        yield Finding("note", "raysweep runs from a folder, so its extras are unknown", "pip install -e .")
        return
    for extra in metadata.metadata("raysweep").get_all("Provides-Extra") or ():
        if lacks := lacking(extra):
            yield Finding(
                "note", f"Extra {extra} lacks {', '.join(lacks)}", f"pip install 'raysweep[{extra}]'"
            )
        else:
            has = (f"{wanted.name} {version(wanted.name)}" for wanted in requirements(extra))
            yield Finding("ok", f"Extra {extra}: {', '.join(has)}")
    if has_gpu and (torch := version("torch") or "").endswith("+cpu"):
        remedy = f"pip install --force-reinstall torch=={torch.removesuffix('+cpu')}"
        yield Finding("warn", f"torch {torch} cannot use the GPU", remedy)


def lacking(extra: str) -> list[str]:
    return [
        f"{wanted.name}{wanted.specifier}" + (f" (found {has})" if has else "")
        for wanted in requirements(extra)
        if not (has := version(wanted.name)) or not wanted.specifier.contains(has, prereleases=True)
    ]


def requirements(extra: str) -> Iterator[Requirement]:
    for wanted in map(Requirement, metadata.requires("raysweep") or ()):
        marker = wanted.marker
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            if wanted.name == "raysweep":
                yield from (inner for other in wanted.extras for inner in requirements(other))
            else:
                yield wanted
