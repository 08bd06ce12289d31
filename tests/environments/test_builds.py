"""The cache serves a build only where building again would give the same."""

import os
import sys
import zipfile
from contextlib import closing

import pytest

from orchestrator.environments import build_inputs, cache
from orchestrator.environments.builder import compiled_earlier
from orchestrator.environments.cache import Cache
from tests.environments.kit import values

pytestmark = pytest.mark.slow

SWEEP = "command: sh bench.sh\nminimize: value"
BENCH = """echo "{\\"value\\": $(cat built)}" """


@pytest.fixture
def build(repo, tmp_path):
    """Sweep with a build that prints a number. Return that number, and how often anything was built."""
    repo.commit("One", {"s.yaml": SWEEP, "bench.sh": BENCH, "level": "0"})

    def sweep(command, **options):
        command = f"echo >> {tmp_path}/builds; ({command}) > built"
        (value,) = values("s.yaml", git="HEAD", build=command, **options)
        return value, len((tmp_path / "builds").read_text())

    return sweep


@pytest.mark.parametrize("name", ["CFLAGS", "ANY_OTHER", "LICENCE_KEY"])
def test_a_variable_makes_another_build_and_a_session_does_not(name, build, monkeypatch):
    found = []
    for number, value in enumerate("121"):
        monkeypatch.setenv(name, value)
        for noise in ("SLURM_JOB_ID", "SSH_CONNECTION", "TMUX_PANE", "GITHUB_RUN_ID", "COLUMNS", "OLDPWD"):
            monkeypatch.setenv(noise, f"10{number}")
        found.append(build(f"printenv {name}"))
    assert found == [(1, 1), (2, 2), (1, 2)]


def test_a_session_variable_counts_if_the_command_names_it(build, monkeypatch):
    for number in (1, 2):
        monkeypatch.setenv("BUILD_NUMBER", str(number))
        assert build("echo $BUILD_NUMBER") == (number, number)


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        ("cat {}/level", {}),
        ("cd {} && cat level", {}),
        ("cat $OUTSIDE/level", {"OUTSIDE": "{}"}),
        ("cd `printenv LIBRARY_DIR` && cat level", {"LIBRARY_DIR": "{}"}),
        ("printenv TOOLCHAIN | xargs cat", {"TOOLCHAIN": "{}/level"}),
        ("printenv CFLAGS | sed 's/.*-I//; s,$,/level,' | xargs cat", {"CFLAGS": "-O2 -I{}"}),
    ],
)
def test_a_file_outside_the_checkout_makes_another_build(command, variables, build, tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(outside))
    for number in (1, 2):
        (outside / "level").write_text(str(number))
        assert [build(command.format(outside)) for _ in range(2)] == [(number, number)] * 2


def test_a_new_tool_tag_or_fixed_file_makes_another_build(build, repo, tmp_path, monkeypatch):
    (tool := tmp_path / "bin" / "compiler").parent.mkdir()
    monkeypatch.setenv("PATH", f"{tool.parent}{os.pathsep}{os.environ['PATH']}")
    for number in (1, 22):
        tool.write_text(f"#!/bin/sh\necho {number}")
        tool.chmod(0o755)
        assert build("sh -c compiler")[0] == number
    for number in (1, 2):
        repo.git("tag", f"v{number}")
        repo.write({"level": str(number)})
        assert (build("git tag | wc -l")[0], build("cat level", fixed="level")[0]) == (number, number)


def test_what_a_trial_left_in_a_checkout_is_gone_for_the_next_sweep(repo, monkeypatch):
    as_make_does = "[ -e out/made ] || { mkdir out; echo $LEVEL > out/made; }; cat out/made >> built; "
    repo.commit("One", {"s.yaml": SWEEP, "bench.sh": as_make_does + BENCH})
    repo.commit("Two", {"built": ""})
    for number in (1, 2):
        monkeypatch.setenv("LEVEL", str(number))
        assert values("s.yaml", git="HEAD~1,HEAD") == [number, number]


def test_an_outdated_entry_is_left_to_the_sweep_that_uses_it(tmp_path):
    def get(own):
        source = tmp_path / "source"
        return own.entry("entry", lambda to: (to / "copy").write_text(source.read_text()), str, [str(source)])

    with closing(Cache("a")) as first, closing(Cache("b")) as second:
        (tmp_path / "source").write_text("old")
        old = get(first)
        (tmp_path / "source").write_text("new")
        assert [(entry / "copy").read_text() for entry in (get(second), old)] == ["new", "old"]


def test_a_name_says_nothing_of_a_secret_without_the_caches_salt(tmp_path, monkeypatch):
    names = [Cache(start_id).digest({"PASSWORD": "hunter2"}) for start_id in "ab"]
    assert (cache.folder() / "salt").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("RAYSWEEP_CACHE", str(tmp_path / "other"))
    assert names[0] == names[1] != Cache("a").digest({"PASSWORD": "hunter2"})


def test_the_paths_that_a_command_names(tmp_path):
    (tmp_path / "a b").touch()
    (tmp_path / "c").touch()
    command = f"cc src/usr -o /dev/null '{tmp_path}/a b' -DX=~/c | sed s/usr/tmp/ ./usr https://usr/ /"
    assert build_inputs.paths(command, {"HOME": str(tmp_path)}) == [f"{tmp_path}/a b", f"{tmp_path}/c"]


BACKEND = """
import os, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    tag, info = f"py3-none-linux_{os.uname().machine}", "gadget-1.dist-info"
    with zipfile.ZipFile(f"{wheel_directory}/gadget-1-{tag}.whl", "w") as wheel:
        wheel.writestr("gadget.py", "import json; print(json.dumps(dict(value=%s)))" % os.environ["LEVEL"])
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: gadget\\nVersion: 1\\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: {tag}\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return f"gadget-1-{tag}.whl"
"""


def test_a_compiled_package_follows_the_variables_despite_uvs_own_cache(repo, tmp_path, monkeypatch):
    with zipfile.ZipFile(source := tmp_path / "gadget-1.zip", "w") as archive:
        archive.writestr("gadget-1/backend.py", BACKEND)
        settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
        archive.writestr("gadget-1/pyproject.toml", settings)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    repo.write({"s.yaml": f"command: {sys.executable} -m gadget\nminimize: value"})
    for number in (1, 2):
        monkeypatch.setenv("LEVEL", str(number))
        assert values("s.yaml", packages=f"gadget @ {source.as_uri()}") == [number]
    assert not compiled_earlier(cache.entries()[0], "      Built gadget==1")
