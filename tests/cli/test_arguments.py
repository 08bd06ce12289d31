import subprocess
import sys

import pytest

from orchestrator.cli.arguments import expand_files, split
from orchestrator.cli.main import main
from tests.kit import ROOT, write_sweep

BODY = """
    def work(batch_size: int, name: str = "x"):
        return {}
    sweep = Sweep(work, grid(batch_size=[1, 2]))
"""


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2, 3", ["1", "2", "3"]),
        ("f(a=1,b=2),g", ["f(a=1,b=2)", "g"]),
        ("[1,2],[3]", ["[1,2]", "[3]"]),
        ('"a,b",c', ['"a,b"', "c"]),
        ("it's,bob's", ["it's", "bob's"]),
        (":(,ok", [":(", "ok"]),
    ],
)
def test_values_split_at_commas_outside_brackets_and_quotes(text, values):
    assert split(text) == values


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_argument_file_is_quoted_as_in_a_shell_and_expands_nothing(tmp_path, encoding):
    text = "# a comment\r\nname='$HOME and #1'  # another\r\n\r\n--repeats 2 \\\r\ntag=a#b"
    (tmp_path / "args").write_bytes(text.encode(encoding))
    assert expand_files([f"@{tmp_path}/args"]) == ["name=$HOME and #1", "--repeats", "2", "tag=a#b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["batch_sise=1"], "'batch_sise'; the nearest is 'batch_size'"),
        (["batch_size=big"], "'batch_size' cannot be 'big'"),
        (["batch_size=1,"], "empty value"),
        (["batch_size=1", "batch_size=2"], "given twice"),
        (["batch_size"], "write axis=value"),
        (["--repeat", "2"], "the nearest is '--repeats'"),
        (["--repeats", "0"], "--repeats 0"),
        (["--timeout", "nan"], "--timeout nan"),
        (["--repeats", "2", "--budget", "9"], "no effect"),
        (["--quick"], "no preset for --quick"),
        (["--where", "fast"], "cannot read the constraint"),
        (["--forward-env", "NOT_SET_ANYWHERE"], "not set"),
        (["@absent"], "cannot read absent"),
        (["--out", "."], "holds something else"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["run", str(write_sweep(tmp_path, BODY)), *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_a_sweep_that_starts_on_import_is_refused(tmp_path, capsys):
    assert main(["run", str(write_sweep(tmp_path, BODY + "    sweep.run()"))]) == 2
    assert "__main__" in capsys.readouterr().err


@pytest.mark.parametrize("study", sorted(file.stem for file in (ROOT / "sweeps").glob("*.py")))
def test_a_dry_run_of_a_study_imports_no_ray_and_no_framework(tmp_path, monkeypatch, study):
    monkeypatch.setenv("RAYSWEEP_PADDLE_PYTHON", sys.executable)
    code = "import sys; from orchestrator.cli.main import main; "
    code += f"assert main(['run', '{study}', '--dry-run']) == 0; "
    code += "assert not {'ray', 'torch', 'paddle'} & {*sys.modules}"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Would run" in done.stdout
    assert not list(tmp_path.iterdir())


def test_importing_the_engine_needs_only_the_standard_library():
    subprocess.run(
        [sys.executable, "-S", "-c", "from orchestrator import *; import orchestrator.trial.launcher"],
        cwd=ROOT,
        check=True,
    )
