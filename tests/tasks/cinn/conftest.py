import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tasks.cinn import environment
from tests.kit import ROOT

TINY = {
    "vocab_size": 99,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 24,
}


@pytest.fixture(scope="session")
def paddle_python(isolated_home):
    """The CPU environment, made by the documented command. It is kept between runs, apart from the user's."""
    kept = Path(os.environ["XDG_CACHE_HOME"], "raysweep-tests")
    command = [sys.executable, *environment.SETUP.split()[1:]]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"HOME": str(kept)}, check=True)
    (isolated_home / ".cache").mkdir(exist_ok=True)
    (isolated_home / ".cache" / "raysweep").symlink_to(kept / ".cache" / "raysweep")
    return Path(environment.FOLDER, "bin", "python").expanduser()


@pytest.fixture(autouse=True)
def default_interpreter(monkeypatch):
    monkeypatch.delenv(environment.OWN_PYTHON, raising=False)


@pytest.fixture(scope="session")
def in_paddle(paddle_python, tmp_path_factory):
    """Calls a function of inside.py in Paddle's interpreter."""

    def call(function, *arguments, **env):
        answer = tmp_path_factory.mktemp("paddle") / "answer.json"
        script = Path(__file__).with_name("inside.py")
        command = [paddle_python, script, function, json.dumps(arguments, default=str), answer]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)} | env, check=True)
        return json.loads(answer.read_text())

    return call


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """For each family, a folder with the config of a small model."""
    folders = {family: tmp_path_factory.mktemp(family) for family in ("ernie", "bert", "gpt")}
    for family, folder in folders.items():
        (folder / "config.json").write_text(json.dumps(TINY | {"model_type": family}))
    return folders
