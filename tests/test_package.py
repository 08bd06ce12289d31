"""raysweep installed outside the checkout. RAYSWEEP_TEST_PYTHONS names other interpreters to try."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from orchestrator import load
from tests.kit import ROOT

PYTHONS = os.environ.get("RAYSWEEP_TEST_PYTHONS", "").split() or [sys.executable]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed in a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("orchestrator", "tasks", "sweeps"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "test"]):
        subprocess.run([*git, *step], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    uv("build", "--out-dir", repository / "dist", repository)
    return next(repository.glob("dist/*.whl"))


def test_the_wheel_has_every_file_and_the_licence(wheel, repository):
    names = set(zipfile.ZipFile(wheel).namelist())
    tracked = subprocess.check_output(["git", "ls-files", "orchestrator", "tasks", "sweeps"], cwd=repository)
    assert set(tracked.decode().replace("sweeps/", "orchestrator/studies/").split()) <= names
    assert any(name.endswith("LICENSE") for name in names)


@pytest.mark.parametrize("python", PYTHONS)
def test_the_base_install_with_the_oldest_ray(python, wheel, repository, tmp_path):
    def raysweep(*arguments):
        command = [tmp_path / "env" / "bin" / "raysweep", *arguments]
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    interpreter = tmp_path / "env" / "bin" / "python"
    oldest = re.search(r'"ray\[.*\]>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
    uv("venv", "--python", python, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", wheel, f"ray=={oldest}")
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))

    done = raysweep("cmd", "sleep {seconds}", "seconds=0.1,0.3", "--repeats", "1")
    assert done.returncode == 0, done.stderr
    assert "has no authentication" in done.stderr
    assert all(row["wall_s"] > row["seconds"] for row in load(tmp_path / "runs" / "sleep").rows())
    assert (tmp_path / "runs" / "sleep" / "report.html").exists()

    done = raysweep("run", "kv", "--quick")
    assert done.returncode == 2, done.stderr
    assert f"pip install --python {interpreter} 'raysweep[kv] @ {wheel.as_uri()}'" in done.stderr
    assert f"'raysweep[torch] @ {wheel.as_uri()}'" in raysweep("doctor").stdout

    uv(
        "pip",
        "install",
        "--python",
        tmp_path / "env",
        "--reinstall-package=raysweep",
        f"git+{repository.as_uri()}",
    )
    assert "Would run" in raysweep("run", "encoder", "--dry-run").stdout

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for example in (*tmp_path.glob("examples/*_h100.py"), tmp_path / "examples" / "kv-cpu.yaml"):
        done = raysweep("run", example, "--dry-run")
        assert "Would run" in done.stdout, done.stderr

    search = ["cmd", "sleep {seconds}", "seconds=0.1,0.3", "--search", "2", "--dry-run", "--out", "new"]
    assert raysweep(*search).returncode == 0
    shutil.rmtree(tmp_path / "env")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/**/*.py")), ids=lambda file: file.name)
def test_an_example_imports_nothing_that_only_a_checkout_has(example):
    imported = set(re.findall(r"^\s*(?:from|import) (\w+)", example.read_text(), re.MULTILINE))
    assert imported and not imported & {"sweeps", "benchmarks", "tests", "examples", "scripts"}
