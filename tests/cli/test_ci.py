"""Gating a pull request, its comment, and the history of runs."""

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
    path.mkdir(parents=True)
    folder.write_plan(replace(plan, commit=f"{day:x}" * 40, is_dirty=False))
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


def history_of(tmp_path, capsys):
    """What `history` prints of all the runs under a folder, and its page."""
    runs = [str(path.parent) for path in tmp_path.rglob("run.json")]
    assert main(["history", *runs, "--out", str(tmp_path / "h.html")]) == 0
    return capsys.readouterr().out, (tmp_path / "h.html").read_text()


def test_history_marks_a_step_and_compares_nothing_across_new_hardware(tmp_path, capsys):
    days = [(10, "A100")] * 5 + [(13, "A100")] * 4 + [("oom", "A100")] + [(4, "H100")] * 2
    for day, (ms, gpu) in enumerate(days):
        made(tmp_path / f"run{day}", {"old": 10 if gpu == "A100" else 3, "<b>new": ms}, day=day, gpu=gpu)
    printed, page = history_of(tmp_path, capsys)
    step = r"At run5 \(1970-01-07, 55555555\) it takes 30% more time \(.*\): it went from 10[.\d]* ms to 13"
    assert re.search(step, printed) and re.search(step, page) and "<b>" not in page
    assert "kind=old: At run10 (1970-01-12, aaaaaaaa) it runs on H100, and no longer on A100.\n" in printed
    assert "It broke at run9" in printed and "At run10 (1970-01-12, aaaaaaaa) it works" in printed
    assert printed.splitlines()[-1] == (
        "kind=<b>new takes 30% more time since run5 (1970-01-07, 55555555). "
        "A step in time is proven for 1 of 2 configs."
    )


def test_history_leads_with_what_broke_and_tells_runs_of_one_name_apart(tmp_path, capsys):
    for day, name in enumerate(["mon", "tue", "wed"]):
        times = {"steady": 10, "gains": 10, "loses": 10, "breaks": 10, "never ran": "oom"}
        times |= {"gains": 1, "loses": 15, "breaks": "error"} if name == "wed" else {}
        made(tmp_path / name / "bench", times, day=day)
    printed, page = history_of(tmp_path, capsys)
    assert re.findall("<h2>kind=(.*)</h2>", page) == ["breaks", "loses", "gains", "steady", "never ran"]
    assert "<h1>kind=breaks broke at wed/bench (1970-01-04, 22222222). " in page
    assert "mon/bench" in page and "1970-01-02 00:00" in page and "A100" in page
    assert "kind=gains: At wed/bench (1970-01-04, 22222222) it is 10.0× faster" in printed


def test_history_refuses_a_run_that_shares_no_config(tmp_path, capsys):
    for day, sizes in enumerate([[1], [1, 2], [2], [3]]):
        made(tmp_path / f"run{day}", {"a": 1, "b": 2}, sizes, day=day)
    *linked, stranger = sorted(map(str, tmp_path.iterdir()))
    assert main(["history", *linked, "--out", str(tmp_path / "h.html")]) == 0
    assert main(["history", *linked, stranger, "--out", str(tmp_path / "h.html")]) == 2
    assert "run3 shares no config with" in capsys.readouterr().err


@pytest.mark.parametrize(("last", "least", "most"), [(1, 0, 10), (1.5, 198, 200), (10, 200, 200)])
@pytest.mark.parametrize("drift", [0, 0.02, 0.05])
def test_the_last_of_three_runs_shows_a_step(drift, last, least, most):
    found = 0
    for rng in map(random.Random, range(200)):
        runs = [level * rng.lognormvariate(0, drift) for level in (1, 1, last)]
        steps = history_steps([[ms * rng.lognormvariate(0, 0.02) for _ in range(3)] for ms in runs], False, 1)
        found += bool(steps) if last == 1 else 2 in steps
    assert least <= found <= most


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
