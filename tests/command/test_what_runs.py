"""A command runs what the user typed, and its trials keep out of each other's way."""

import json
import shlex
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, grid
from orchestrator.cli.run import load_sweep
from orchestrator.model import variables
from orchestrator.model.config import identity
from orchestrator.slot.written import FolderWatch
from orchestrator.subjects.command import metrics
from orchestrator.subjects.command.template import parse
from tests.kit import command_sweep, job_of, on_a_slot, words_of

SHOW = """import json, os, socket, sys
socket.socket().bind(("127.0.0.1", int(os.environ["PORT"])))
open(sys.argv[1], "w").write(os.environ["LIB"])
"""


def from_yaml(folder, text, **options):
    (folder / "sweep.yaml").write_text(text)
    job = job_of(load_sweep(str(folder / "sweep.yaml")), **options)
    return job, job.plan


def test_variables_a_folder_and_a_port_reach_the_program(tmp_path, monkeypatch):
    monkeypatch.setenv("LIB", "/site")
    (tmp_path / "show.py").write_text(SHOW)
    line = f"LIB=/{{v}}:$LIB:$NOT_SET PORT={{trial__port}} {shlex.quote(sys.executable)} show.py"
    [done] = on_a_slot(command_sweep(tmp_path, line + " {trial__dir}/lib *.py", grid(v="$HOME")))
    assert done.artifacts == {"lib": b"/$HOME:/site:"}
    assert "$NOT_SET is not set" in "; ".join(done.trial.warnings)
    assert "*.py is passed on as text" in "; ".join(done.trial.warnings)


@pytest.mark.parametrize(
    ("typed", "value"),
    [("$A/x", "1/x"), ('"${A}b c"', "1b c"), ("'$A'", "$A"), (r"\$A", "$A"), ("${B:-2}", "2"), ("5$", "5$")],
)
def test_an_assignment_means_what_it_does_in_a_shell(typed, value):
    template = parse(f"X={typed} run")
    assert (variables.expand(template.stored, {"A": "1"}), template.warnings) == ({"X": value}, [])


@given(st.text().filter(lambda text: "\\\n" not in text))
def test_a_quoted_assignment_arrives_as_typed(text):
    assert variables.expand(parse(f"X={shlex.quote(text)} run").stored, {"A": "1"}) == {"X": text}


def test_only_words_that_a_shell_would_expand_are_warned_of():
    expanded = ["$HOME/x", '"${D}"', "*.py", "a?", "{1..3}", "x{a,b}"]
    warnings = parse(" ".join(["run", *expanded, "'$1'", "'*'", "{n}", '\'{"a": 1, "b": 2}\''])).warnings
    assert [warning.split()[0] for warning in warnings] == expanded


@pytest.mark.parametrize(
    ("line", "edited"),
    [
        ("""sh -c 'python bench.py "$1" 2>&1' sh 1""", "model.py"),
        ("sh build.sh", "kernel.c"),
        ("sh build.sh", "bench.py"),
        ("python -c 'import model'", "model.py"),
        ("runner --script=bench.py", "bench.py"),
    ],
)
def test_code_behind_a_shell_counts_and_its_output_does_not(tmp_path, line, edited):
    script = 'cc kernel.c -o kernel && ./kernel\npython "$(dirname "$0")/bench.py"'
    files = {"bench.py": "import model", "model.py": "", "kernel.c": "", "build.sh": script}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    before = job_of(command_sweep(tmp_path, line)).recipe.code
    (tmp_path / "kernel").touch(0o755)
    assert job_of(command_sweep(tmp_path, line)).recipe.code == before
    (tmp_path / edited).write_text("changed = 1")
    assert job_of(command_sweep(tmp_path, line)).recipe.code != before


def test_a_part_of_the_grid_may_lack_an_axis(tmp_path):
    text = "command: run --opt {opt} --m {m} optim.m={m} {a.b} {c.d}\nzipped: {a.b: [1]}\ngrid:\n"
    text += "  - {opt: adam}\n  - {opt: sgd, m: [0.9]}\n"
    task, _ = from_yaml(tmp_path, text, overrides={"m": [0.5]})
    lines = list(map(" ".join, words_of(task)))
    assert lines == ["run --opt adam 1 {c.d}", "run --opt sgd --m 0.5 optim.m=0.5 1 {c.d}"]


def test_padded_numbers_are_numbers_with_ids_from_their_text_and_versions_stay_text(tmp_path):
    text = "command: run {r} {py}\ngrid: {r: [0.05, 0.10], py: [3.9, 3.10]}\nbaseline: {r: 0.1}"
    task, plan = from_yaml(tmp_path, text)
    key = identity({"r": "0.10", "py": "3.10"})
    assert plan.configs[key] == {"r": 0.1, "py": "3.10"}
    assert (plan.baselines[key], words_of(task)[-1]) == (key, ["run", "0.10", "3.10"])


@pytest.mark.parametrize(
    ("axis", "message"), [("[3.9, 3.10]", "would become 3.1"), ("{values: [1, 2]}", "for several values")]
)
def test_what_an_untyped_axis_would_misread_is_refused(tmp_path, axis, message):
    (tmp_path / "loose.py").write_text("def bench(x): ...")
    with pytest.raises(BadInput, match=f"line 2: .*{message}"):
        from_yaml(tmp_path, f"task: loose.py:bench\ngrid: {{x: {axis}}}")


def test_a_number_is_read_without_its_colours():
    patterns = {"ms": metrics.pattern("ms", r"took (\S+) ms")}
    output = metrics.plain(b"took \x1b[1m1,041.5\x1b(B\x1b[m ms")
    assert metrics.read(output, "", patterns)[0] == {"ms": [1041.5]}


def test_a_rewrite_is_seen_and_an_append_is_not(tmp_path):
    for name in ("log", "result", "input"):
        (tmp_path / name).write_text("old")
    watch = FolderWatch(str(tmp_path))
    (tmp_path / "log").write_text("old and more")
    (tmp_path / "result").write_text(json.dumps({"new": 1}))
    (tmp_path / "binary").write_text("new")
    assert set(watch.finish()) == {"result", "binary"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("command: run\xa0--fast", "no-break space"),
        ("command:\xa0run\ngrid: {}", "no-break space"),
        ("```yaml\ncommand: run\n```", "Markdown fence"),
    ],
)
def test_text_pasted_from_a_page_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        from_yaml(tmp_path, text)
