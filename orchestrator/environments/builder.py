"""Making an environment's packages and checkout on this node, or finding them in its cache."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from orchestrator.environments import build_inputs, checkout
from orchestrator.environments.cache import BuildFailed, Cache
from orchestrator.environments.checkout import Shipment
from orchestrator.environments.git import GitFailed
from orchestrator.environments.locks import no_trials
from orchestrator.environments.step import Steps
from orchestrator.errors import BadInput
from orchestrator.model.needs import Environment

STARTUP = Path(__file__).with_name("startup")


@dataclass(frozen=True)
class Built:
    """Where an environment's code is on this node."""

    packages: Path | None = None
    installed: dict[str, str] = field(default_factory=dict)  # the version of each of those
    checkout: Path | None = None


class Builder:
    def __init__(self, shipment: Shipment | None, start_id: str) -> None:
        self._shipment = shipment
        self._cache = Cache(start_id)

    def build(self, environment: Environment, python: str, env: Mapping[str, str], steps: Steps) -> Built:
        """Return the environment's folders, or raise `BuildFailed`. `env` has the variables for a build."""
        built = Built()
        if environment.packages:
            folder = self._packages(environment.packages, python, env, steps)
            built = Built(folder, installed_in(folder))
        if environment.commit:
            assert self._shipment
            command = environment.build
            folder = self._checkout(environment.commit, command, built, python, env, steps)
            built = replace(built, checkout=folder)
        return built

    def variables(self, built: Built, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env`, changed so that any Python that starts with it imports the built code."""
        if not built.packages and not built.checkout:
            return dict(env)
        places: dict[str, object] = {"packages": built.packages and str(built.packages)}
        if built.checkout:
            assert self._shipment
            roots = [os.path.normpath(built.checkout / root) for root in self._shipment.import_roots]
            places |= {"checkout": str(built.checkout), "original": self._shipment.root, "roots": roots}
        first = {"PYTHONPATH": [STARTUP, built.packages], "PATH": [built.packages and built.packages / "bin"]}
        changed = {**env, "RAYSWEEP_IMPORTS": json.dumps(places)}
        for name, folders in first.items():
            changed[name] = os.pathsep.join(str(part) for part in [*folders, env.get(name)] if part)
        return changed

    def _packages(self, wanted: tuple[str, ...], python: str, env: Mapping[str, str], steps: Steps) -> Path:
        def install(folder: Path) -> None:
            uv = shutil.which(
                "uv", path=os.pathsep.join([os.path.dirname(sys.executable), env.get("PATH", "")])
            )
            if not uv:
                raise BuildFailed("packages are installed with uv, which this node lacks: pip install uv")
            words = [uv, "pip", "install", "--python", python, "--target", str(folder), "--compile-bytecode"]
            what = f"installing {' '.join(wanted)}"
            with no_trials(steps.waiting):
                output = steps.run(what, [*words, "--", *wanted], folder, env)
                if compiled_earlier(folder, output):
                    shutil.rmtree(folder)
                    folder.mkdir()
                    steps.run(what, [*words, "--no-cache", "--", *wanted], folder, env)

        text = " ".join(wanted)
        name = self._cache.digest([wanted, build_inputs.of(text, python, env)])
        return self._cache.entry(f"packages-{name}", install, steps.waiting, build_inputs.paths(text, env))

    def _checkout(
        self, value: str, command: str | None, built: Built, python: str, env: Mapping[str, str], steps: Steps
    ) -> Path:
        """Return the checkout of a revision, in which `command` has run. Each command has its own."""
        shipment = self._shipment
        assert shipment
        packs = shipment.packs
        tree = packs.trees[shipment.commits[value]]

        def unpack(store: Path) -> None:
            with no_trials(steps.waiting):
                checkout.unpack(packs, store)

        def make(folder: Path) -> None:
            try:
                store = self._cache.entry(f"objects-{packs.digest}", unpack, steps.waiting)
                with no_trials(steps.waiting):
                    checkout.check_out(tree, packs.contents, store, folder)
                    checkout.put_fixed(shipment.fixed_paths, shipment.fixed, folder)
                    (folder / shipment.home).mkdir(parents=True, exist_ok=True)
                    if command:
                        inside = self.variables(replace(built, checkout=folder), env)
                        steps.run(
                            f"building {value}", ["/bin/sh", "-c", command], folder / shipment.home, inside
                        )
                    # Otherwise the revision's first trial would pay for it. Not every file need compile.
                    with suppress(BuildFailed):
                        steps.run(
                            f"compiling {value}", [python, "-I", "-m", "compileall", "-qq", "."], folder, env
                        )
            except GitFailed as error:
                raise BuildFailed(f"checking out {value} failed: {error}") from None

        key: list[object] = [
            asdict(tree),
            shipment.fixed_paths,
            shipment.fixed_digests,
            shipment.home,
            python,
        ]
        inputs = []
        if command:
            key += [command, str(built.packages), built.installed, build_inputs.of(command, python, env)]
            inputs = build_inputs.paths(command, env) + ([str(built.packages)] if built.packages else [])
        return self._cache.entry(f"{value}-{self._cache.digest(key)}", make, steps.waiting, inputs)

    def close(self) -> None:
        self._cache.close()


def check_python_flags(words: Sequence[str], has_revisions: bool, has_packages: bool) -> None:
    """Refuse a command whose Python ignores PYTHONPATH, and so would import the same code in every config."""
    for options in re.findall(
        r"(?:^|[\s/])python[\d.]*((?:\s+-(?:[XW]\s*\S+|[bBdEiIOPqsSuvx]+))+)", " ".join(words)
    ):
        flags = "".join(re.findall(r"-([^XW\s]+)", re.sub(r"-[XW]\s*\S+", "", options)))
        sees_installed = "S" not in flags
        if (flag := re.search("[IE]", flags)) and (has_packages or (has_revisions and sees_installed)):
            raise BadInput(
                f"python -{flag[0]} ignores PYTHONPATH, so it would import what is installed, whatever "
                f"{'--with' if has_packages else '--git'} says. Leave that flag out"
            )


def installed_in(folder: Path) -> dict[str, str]:
    names = (info.stem.partition("-") for info in sorted(folder.glob("*.dist-info")))
    return {name.lower(): version for name, _, version in names}


def compiled_earlier(folder: Path, output: str) -> bool:
    """Return whether uv took a package from its own cache of what it has compiled, with whatever flags."""
    just_built = {re.sub(r"[-.]", "_", name) for name in re.findall(r"Built ([\w.-]+)", output)}
    return any(
        re.search(r"^Tag: .*-linux_", wheel.read_text(errors="replace"), re.MULTILINE)  # not manylinux
        and wheel.parent.name.partition("-")[0].lower() not in just_built
        for wheel in folder.glob("*.dist-info/WHEEL")
    )
