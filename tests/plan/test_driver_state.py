"""A trial sees the settings that the driver saw, and a resume sees every edit."""

import enum
import json
import subprocess
import sys
import types

import numpy
import pytest

from orchestrator import Sweep, grid
from orchestrator.measure.recorder import recorder
from orchestrator.plan.axes import Axes, Axis, Text
from orchestrator.plan.definition import Origin
from orchestrator.trial.outcome import flatten
from tests.kit import ROOT, job_of

SCRIPT = f"""
import argparse, dataclasses, json, os, sys
sys.path.append({str(ROOT)!r})
import knobs
from knobs import TABLE
from orchestrator import Sweep, grid
parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int, default=10)
parser.add_argument("--note")
args = parser.parse_args()
@dataclasses.dataclass
class Shape:
    n: int
SETTINGS, PID = dict(dtype="float32"), os.getpid()
CACHE = {{}}
def work(n: int):
    was_cached = n in CACHE
    CACHE[n] = 1
    seen = [args.size, SETTINGS["dtype"], knobs.LEVEL, TABLE, shape.n, was_cached, PID == os.getppid()]
    return {{"seen": json.dumps(seen)}}
def main():
    global shape
    shape = Shape(7)
if __name__ == "__main__":
    from tests.kit import job_of, on_a_slot
    SETTINGS["dtype"] = "bfloat16"
    knobs.choose_level(3)
    TABLE.append(2)
    os.environ["LATE"] = "1"
    main()
    work(1)
    sweep = Sweep(work, grid(n=1))
    trial = on_a_slot(sweep)[0].trial
    columns = dict(warned=trial.warnings, trial__code=job_of(sweep).recipe.code_id)
    print(json.dumps([trial.error or json.loads(trial.metrics["seen"]), columns]))
"""
KNOBS = "LEVEL = 1\nTABLE = [1]\ndef choose_level(level):\n    global LEVEL\n    LEVEL = level\n"


def test_arguments_and_changed_settings_arrive_and_count_as_code(tmp_path):
    (tmp_path / "bench.py").write_text(SCRIPT)
    (tmp_path / "knobs.py").write_text(KNOBS)

    def run(*arguments):
        return json.loads(subprocess.check_output([sys.executable, tmp_path / "bench.py", *arguments]))

    seen, columns = run("--size", "5000")
    assert seen == [5000, "bfloat16", 3, [1, 2], 7, False, True]
    assert "changes os.environ in the driver" in str(columns["warned"])
    assert run("--size", "5000", "--note", "unused")[1]["trial__code"] == columns["trial__code"]
    assert run("--size", "6")[1]["trial__code"] != columns["trial__code"]


@pytest.mark.parametrize(
    "cell",
    [
        "class M:\n def f(self): return 100\ndef work(): return M().f()",
        "class B:\n @property\n def f(self): return 100\nclass M(B): ...\nm = M()\ndef work(): return m.f",
        "class M:\n def __init__(self, k): self.k = k\n def __call__(self): return self.k\nwork = M(100)",
        "class M:\n @classmethod\n def f(cls): return 100\nwork = M.f",
        "import functools\n@functools.cache\ndef f(): return 100\ndef work(): return f()",
        "import contextlib\n@contextlib.contextmanager\ndef f(): yield 100\ndef work(): return f()",
        "import functools\ndef f(*, k=100): return k\nwork = functools.partial(f)",
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n k: int = 100\ndef work(): return C().k",
        "S = {100, 'a'}\nwork = lambda: S",
    ],
)
def test_an_edit_is_noticed_in_every_kind_of_callable(tmp_path, monkeypatch, cell):
    def digest(text):
        monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
        scope = vars(sys.modules["__main__"])
        exec(text, scope)
        sweep = Sweep(scope["work"], grid())
        sweep.origin = Origin()
        return job_of(sweep).recipe.code

    assert digest(cell) == digest("\n\n" + cell) != digest(cell.replace("100", "1"))


def test_an_enum_is_given_by_its_name():
    Op = enum.Enum("Op", ["ADD", "MUL"])

    assert Axes([Axis("op", Op)]).typed("op", Text("MUL")) is Op.MUL


def test_a_list_of_scalar_arrays_is_a_series(monkeypatch):
    monkeypatch.setattr(recorder, "series", {})
    assert not dict(flatten({"losses": [numpy.array(1.0), numpy.array([2.0])]}))
    assert recorder.series == {("losses", None): [1.0, 2.0]}
