"""Commands in real trial processes, without Ray."""

import json
import shlex
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput
from orchestrator.cli.main import main
from orchestrator.plan import code
from orchestrator.plan.axes import Text
from orchestrator.subjects.command import child, metrics, printed_json
from orchestrator.subjects.command.reading import Reading
from tests.kit import command_sweep, job_of, on_a_slot, words_of

PYTHON = shlex.quote(sys.executable)


def command(folder, line, objective="wall_s", **patterns):
    return command_sweep(folder, line, question={"minimize": objective}, metrics=patterns)


def trials(sweep, timeout=60, **axes):
    return [event.trial for event in on_a_slot(sweep, timeout=timeout, overrides=axes) if event]


def typed(texts):
    return job_of(command(".", "program {v}"), overrides={"v": list(map(Text, texts))})


def test_a_value_is_one_argument_and_reaches_no_shell(tmp_path):
    (tmp_path / "echo.py").write_text(
        "import json, os, sys\nprint(json.dumps({'got': json.dumps([*sys.argv[1:], os.environ['MODE']])}))"
    )
    values = ["two words", "; touch made", "$(touch made)", "`touch made`", "*", "~", "", "{v}", "a'b\"c"]
    task = command(tmp_path, f"MODE={{v}} {PYTHON} echo.py {{v}} --v={{v}} {{{{v}}}} '{{\"k\": 1}}'")
    for value, trial in zip(values, trials(task, v=values), strict=True):
        assert json.loads(trial.metrics["got"]) == [value, f"--v={value}", "{v}", '{"k": 1}', value]
    assert not (tmp_path / "made").exists()


TYPED = st.from_regex(r"\A[-+]?[0-9]{1,2}(\.[0-9]{0,3})?(e-?[0-9])?\Z") | st.text("ab0 .{}$", min_size=1)


@given(st.lists(TYPED, min_size=1, max_size=4, unique=True))
def test_the_program_and_the_label_get_each_value_as_it_was_typed(texts):
    job = typed(texts)
    assert words_of(job) == [["program", text] for text in texts]
    assert [job.plan.label(config) for config in job.plan.configs.values()] == [f"v={text}" for text in texts]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["8", "1e-4", "3.10", "007", "nan"], [8, 1e-4, "3.10", "007", "nan"]),
        (["1e-4", "0.0001"], ["1e-4", 1e-4]),
        (["0.05", "0.10"], [0.05, 0.1]),
    ],
)
def test_a_value_is_a_number_in_the_tables_unless_that_would_change_it(texts, values):
    assert [config["v"] for config in typed(texts).plan.configs.values()] == values


def test_each_way_to_end_is_a_status(tmp_path):
    (tmp_path / "end.py").write_text(
        "import os, sys, time\n"
        "how = sys.argv[1]\n"
        "if how == 'ok': time.sleep(0.2); print('took 1,234.5 ms')\n"
        "if how == 'error': sys.exit('no such layer')\n"
        "if how == 'oom': sys.exit('torch.OutOfMemoryError: CUDA out of memory')\n"
        "if how == 'crashed': os.kill(os.getpid(), 11)\n"
        "if how == 'timeout': time.sleep(600)\n"
    )
    task = command(tmp_path, f"{PYTHON} end.py {{how}}", "ms", ms=r"took (\S+) ms")
    ways = ["ok", "error", "oom", "crashed", "timeout"]
    *ended, silent = trials(task, timeout=4, how=[*ways, "silent"])
    assert [trial.status for trial in ended] == ways
    assert ended[0].metrics["ms"] == 1234.5
    assert 0.2 < ended[0].metrics["wall_s"] < ended[0].columns["trial__wall_s"]
    assert ended[1].error == "exit status 1: no such layer"
    assert (silent.status, silent.error.startswith("nothing in the output matches")) == ("error", True)


def test_metrics_come_from_every_match_and_every_json_line():
    output = metrics.plain(b'{"a": 1}\r\n10 it/s\r\x1b[32m12.5 it/s\x1b[0m\n{"a": 2}\n{not json\nbye')
    patterns = {"rate": metrics.pattern("rate", r"(\S+) it/s"), "e": metrics.pattern("e", r"err=(\S+)")}
    assert metrics.read(output, "err=1e-3", patterns) == ({"rate": [10, 12.5], "e": [0.001]}, {})
    assert printed_json.columns(output, Reading()) == {"a": [1, 2]}


def test_a_flood_of_output_keeps_its_first_and_last_lines(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(child, "KEPT_BYTES", 100_000)
    text = "print('first'); print('1234567890\\n' * 200_000, end=''); print('last')"
    lines = child.run([sys.executable, "-c", text], tmp_path).stdout.split()
    assert (lines[0], set(lines[1:-1]), lines[-1]) == (b"first", {b"1234567890"}, b"last")
    assert len(lines) < 30_000


def test_the_digest_follows_the_script_and_its_modules_but_not_its_output(tmp_path):
    def digest(**files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        return job_of(command(tmp_path, "python bench.py --out out.txt")).recipe.code

    first = digest(bench_py="import model", model_py="SIZE = 1", out_txt="1")
    assert digest(out_txt="2", model_py="SIZE = 1  # a comment") == first
    assert digest(model_py="SIZE = 2") != first


@pytest.mark.parametrize(
    "lines",
    [
        ["python main.py", "python tools/run.py"],
        ["python tools/run.py", "python main.py"],
        ["python -m tools.run"],
    ],
)
def test_what_a_script_imports_from_beside_it_is_found_however_it_is_reached(tmp_path, lines):
    (tmp_path / "tools").mkdir()
    (tmp_path / "main.py").write_text("import tools.run")
    (tmp_path / "tools/run.py").write_text("import helper")
    (tmp_path / "tools/helper.py").write_text("")
    job = job_of(command(tmp_path, "{line...}"), overrides={"line": lines})
    assert "tools/helper.py" in job.settings.task.source.beside


@pytest.mark.parametrize("line", ["python -m project.serve", "sh -c 'python -m project.serve --fast'"])
@pytest.mark.parametrize(("place", "is_users"), [("src", True), ("site-packages", False)])
@pytest.mark.parametrize("marker", ["__init__.py", "py.typed"])
def test_the_digest_follows_a_module_of_the_users_that_lies_elsewhere(
    tmp_path, monkeypatch, line, place, is_users, marker
):
    package, home = tmp_path / place / "project", tmp_path / "sweeps"
    package.mkdir(parents=True)
    home.mkdir()
    monkeypatch.syspath_prepend(package.parent)
    (package / marker).write_text("")
    (package / "serve.py").write_text("from project import model")

    def digest(model, unused):
        (package / "model.py").write_text(model)
        (package / "unused.py").write_text(unused)
        packed = job_of(command(home, line)).settings.task.source
        assert not packed.beside
        return packed.code

    first = digest("SIZE = 1", "A = 1")
    assert digest("SIZE = 1  # a comment", "A = 2") == first
    assert (digest("SIZE = 2", "A = 1") != first) == is_users
    assert "project" not in sys.modules


@pytest.mark.parametrize("word", ["model.gguf", ".hidden", "sys", "http.server", "pytest", "orchestrator"])
def test_any_other_word_after_dash_m_is_no_code_of_the_users(word):
    assert code.closure([f"{word}.__main__"], [], is_anywhere=True) == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run {batch}", "bacth=1"], "the nearest is 'batch'"),
        (["run {batch}"], "{batch} has no values"),
        (["run {n} | tee log", "n=1"], "without a shell"),
        (["sh -c 'run {n}'", "n=1"], "as code"),
        (["run 'open", "n=1"], "cannot read the command"),
        (["one\ntwo"], "one command"),
        (["CUDA_VISIBLE_DEVICES=0 run"], "raysweep sets CUDA_VISIBLE_DEVICES"),
        (["run", "--metric", "ms=took .* ms"], "needs one group"),
        (["run", "--metric", "ms=("], "no regular expression"),
        (["run {status}", "status=1"], "reserved"),
        (["run {n}", "n=1,2", "--baseline", "n=3"], "no config of the grid has the baseline's values"),
        (["run", "--gpus", "half"], "whole number"),
    ],
)
def test_bad_input_is_refused(arguments, message, capsys, tmp_path):
    assert main(["cmd", *arguments, "--dry-run", "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err


def test_a_shell_may_get_values_as_arguments(tmp_path):
    task = command(tmp_path, """sh -c 'echo "n=$1" | tr a-z A-Z' sh {v}""", n="N=(.*)")
    assert trials(task, v="a; exit 1")[0].metrics["n"] == "A; EXIT 1"
    with pytest.raises(BadInput, match="as code"):
        job_of(command(tmp_path, "env A=1 /bin/bash -lc 'echo {v}'"))
