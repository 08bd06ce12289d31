"""Gating a pull request, its comment, and the history of runs."""

import base64
import random
import re
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orchestrator import Sweep, grid
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.main import main
from orchestrator.cli.outcome import exit_status
from orchestrator.driver.job import expand
from orchestrator.plan.options import Options
from orchestrator.stats.between_runs import history_steps
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Journal
from orchestrator.terminal.formats import comment, render
from orchestrator.terminal.table import Column
from tests.kit import ROOT, trial_of


def work(kind: str, size: int = 1): ...


def made(path, times, sizes=(1,), day=0, gpu="A100", **options):
    """A run in which each kind takes `times[kind]`, or ends with that status. The first is the baseline."""
    sweep = Sweep(
        work, grid(kind=list(times), size=sizes), baseline={"kind": next(iter(times))}, minimize="ms"
    )
    plan, folder = expand(sweep, Options.checked(repeats=3, **options), "made"), Folder(path)
    path.mkdir()
    folder.write_plan(replace(plan, commit=None))
    with closing(Journal(folder.journal, 0)) as journal:
        for key, config in plan.configs.items():
            for repeat in range(3):
                ms = times[config["kind"]]
                if isinstance(ms, str):
                    trial = trial_of(plan, key, repeat, ms)
                else:
                    value = ms[repeat] if isinstance(ms, list) else ms
                    trial = trial_of(
                        plan, key, repeat, ms=value * random.Random(f"{key}{repeat}").uniform(1, 1.001)
                    )
                journal.add(replace(trial, columns={"trial__started": 86400.0 * (1 + day), "gpu__name": gpu}))
    return RunData.read(folder)


@pytest.mark.parametrize(
    ("new", "slower", "unclear"),
    [(10, 0, 0), (5, 0, 0), (20, 3, 0), ([5, 11, 30], 0, 3), ("oom", 3, 0), ("error", 1, 1)],
)
def test_the_gates_exit_3_and_a_broken_config_wins_with_1(tmp_path, new, slower, unclear):
    run = made(tmp_path / "run", {"old": 10, "new": new}, fail_if_slower=True)
    statuses = [
        exit_status(run, conclude(run), Options(**{gate: True}))
        for gate in ("fail_if_slower", "fail_if_unclear")
    ]
    assert statuses == [slower, unclear]


def test_true_gains_do_not_make_it_easier_to_fail_the_gate(tmp_path):
    verdicts = set()
    for loss in (0.7, 1, 1.3, 1.6, 2, 4):
        times = {
            "old": 10,
            **{f"gain{n}": 5 for n in range(3)},
            "noisy": [9.5 + loss, 10 + loss, 10.5 + loss],
        }
        runs = [made(tmp_path / f"{loss}{gate}", times, fail_if_slower=gate) for gate in (False, True)]
        verdicts.add(tuple(str(run.results[-1].speedup.verdict) for run in runs))
    assert {("slower", "unclear"), ("slower", "slower")} <= verdicts and ("unclear", "slower") not in verdicts


def test_a_gate_needs_a_baseline(capsys):
    assert main(["cmd", "sleep {s}", "s=0,1", "--fail-if-slower", "--dry-run"]) == 2
    assert "--fail-if-slower needs a baseline" in capsys.readouterr().err


def test_a_comment_leads_with_the_answer_and_fits(tmp_path):
    run = made(tmp_path / "run", {"old": 10, "new": 20}, sizes=[1, 2])
    text = render(run, "markdown", (), None, conclude(run), "The check fails.")
    lead, folded = text.split("<details>")
    assert lead.startswith("**The check fails.**") and "keep kind=old: kind=new is 2.0× slower" in lead
    assert "| kind | size |" in folded and folded.endswith("</details>\n")
    long = comment(["x"], ["a long note"] * 9000, [Column("name", ["a long name"] * 9000)])
    assert len(long) < 65536 and long.endswith("the report has all.\n\n</details>\n")


PIECES = [
    "@octocat",
    "#12",
    "</details>",
    "<img src=x>",
    "**b**",
    "`c`",
    "|",
    ":smile:",
    "- ",
    "1. ",
    "---",
    "123) ",
    "[a](b)",
    "https://a.b",
]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join))
def test_users_text_stays_text_in_a_comment(text):
    html = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(comment(["x", text], [text], [Column("name", [text])]))
    )
    tags = {"p", "strong", "details", "summary", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", html)) == tags and html.count("</details>") == 1
    assert not re.search(r"@\w|#\d|:smile:|://", html)


@pytest.mark.slow  # CI installs actionlint while the other tests run
@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_passes_actionlint():
    subprocess.run(["actionlint", ROOT / "examples" / "ci" / "benchmark.yml"], check=True)


def test_history_marks_a_step_and_compares_nothing_across_new_hardware(tmp_path, capsys):
    days = [(10, "A100")] * 5 + [(13, "A100")] * 4 + [("oom", "A100")] + [(4, "H100")] * 2
    for day, (ms, gpu) in enumerate(days):
        made(tmp_path / f"run{day}", {"old": 10 if gpu == "A100" else 3, "<b>new": ms}, day=day, gpu=gpu)
    assert main(["history", *sorted(map(str, tmp_path.iterdir())), "--out", str(tmp_path / "h.html")]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "h.html").read_text()
    assert "kind=<b>new: At run5 it became 30% slower. At run10 it now ran on H100." in printed
    assert "kind=old: At run10 it now ran on H100." in printed and "step in 1 of 2 configs" in printed
    svg = base64.b64decode(re.search(r"base64,([^\"]+)", page)[1]).decode()
    assert all(f">{text}<" in svg for text in ("30% slower", "H100", "oom", "run11")) and "<b>" not in page


@pytest.mark.parametrize(
    "levels", [[1] * 20, [1] * 8 + [1.2] * 12, [1] * 6 + [1.3] * 6 + [1] * 8, [1] * 19 + [1.5]]
)
def test_steps_are_found_where_they_are(levels):
    expected = {index for index in range(1, 20) if levels[index] != levels[index - 1]}
    right = 0
    for rng in map(random.Random, range(100)):
        runs = [level * rng.lognormvariate(0, 0.02) for level in levels]
        right += (
            set(
                history_steps([[ms * rng.lognormvariate(0, 0.01) for _ in range(3)] for ms in runs], False, 1)
            )
            == expected
        )
    assert right >= 90
