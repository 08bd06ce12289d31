"""`require` and a stored `--where`: every view must name the same winner."""

import html
import json
import re
from dataclasses import replace

import pytest

from orchestrator import BadInput, Sweep, grid, load
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.main import main
from orchestrator.cli.outcome import exit_status
from orchestrator.cli.run import load_sweep
from orchestrator.plan.options import Options
from orchestrator.store.folder import Folder
from tests.report.kit import finished

IMPLS = {"ref": (10.0, 1.0), "good": (5.0, 0.995), "wrong": (1.0, 0.2), "silent": (2.0, None)}
SWEEP = Sweep(lambda impl: {}, grid(impl=list(IMPLS)), baseline={"impl": "ref"}, minimize="ms")


def made(path, sweep=SWEEP, **options):
    def outcome(config, repeat):
        ms, cos = IMPLS[config["impl"]]
        return {"ms": ms * config.get("users", 1) * (1 + repeat / 1234), "cos": cos}

    return finished(path, sweep, outcome, **options)[0].path


def opening(path):
    page = (path / "report.html").read_text()
    return html.unescape(re.search('<section id="answer">(.*?)</section>', page, re.DOTALL)[1])


def status_of(path):
    run_data = RunData.read(Folder(path))
    return exit_status(run_data, conclude(run_data), Options())


def impls(rows):
    return [row["impl"] for row in rows]


@pytest.mark.parametrize(
    "how", [{"require": "cos>0.98"}, {"require": "cos >= 0.99 * baseline"}, {"where": "cos>0.98"}]
)
def test_terminal_markdown_report_and_run_agree_on_the_winner(tmp_path, capsys, how):
    path = made(tmp_path, **how)
    texts = [opening(path)]
    for arguments in ([], ["--format", "markdown"]):
        assert main(["show", str(path), *arguments]) == 0
        texts.append(capsys.readouterr().out)
    for text in texts:
        assert "impl=good is 2.0× faster than impl=ref" in text
        assert "impl=wrong would have won, at 1.001 ms, but cos is 0.2, which fails cos" in text
        assert "impl=silent would have won, at 2.002 ms, but it has no cos" in text
    (standing,) = load(path).conclusion().workloads
    assert standing.winner.config == {"impl": "good"}
    assert status_of(path) == 0
    assert main(["show", str(path), "--format", "json"]) == 0
    assert impls(json.loads(capsys.readouterr().out)) == list(IMPLS)


def test_best_and_pareto_honour_require_and_ignore_a_stored_where(tmp_path):
    required, filtered = (
        load(made(tmp_path / "a", require="cos>0.98")),
        load(made(tmp_path / "b", where="cos>0.98")),
    )
    assert (impls(required.best()), impls(filtered.best())) == (["good"], ["wrong"])
    assert impls(required.pareto(minimize="ms", maximize="cos")) == ["good"]
    assert impls(filtered.pareto(minimize="ms", maximize="cos")) == ["wrong", "good"]
    (row,) = required.rows("impl==wrong")
    assert (row["status"], row["verdict"]) == ("ok", "faster")
    assert row["require__failed"] == "cos is 0.2, which fails cos>0.98"


@pytest.mark.parametrize("how", [{"require": "coss>0.98"}, {"where": "coss>0.98"}, {"require": "cos>high"}])
def test_a_constraint_that_cannot_be_evaluated_names_no_winner(tmp_path, capsys, how):
    path = made(tmp_path, **how)
    assert (status_of(path), main(["show", str(path)]), main(["report", str(path)])) == (1, 1, 1)
    for text in (capsys.readouterr().out.partition("No winner")[2], opening(path)):
        assert "cannot be evaluated" in text and "impl=" not in text
    assert load(path).conclusion().standings == []


def test_a_requirement_that_nothing_meets_is_a_failure(tmp_path):
    path = made(tmp_path, require="ms<0.5")
    assert (status_of(path), load(path).best()) == (1, [])
    assert "<h1>No config meets ms<0.5</h1>" in opening(path)


def test_report_takes_where(tmp_path):
    path = made(tmp_path)
    assert "<h1>impl=wrong is 10.0× faster" in opening(path)
    assert main(["report", str(path), "--where", "cos>0.98"]) == 0
    assert "<h1>impl=good is 2.0× faster" in opening(path)
    assert main(["report", str(path), "--where", "coss>0.98"]) == 2


def test_require_can_name_a_column_from_derive(tmp_path):
    sweep = replace(SWEEP, derive=lambda row: {"off": 1 - (row["cos"] or 0)}, require="off<0.01")
    assert impls(load(made(tmp_path, sweep)).best()) == ["good"]


def test_where_require_picks_the_operating_point_each_variant_gets_its_best(tmp_path):
    configs = grid(impl=["ref", "good"], users=[1, 2, 4, 8])
    sweep = replace(
        SWEEP, task=lambda impl, users: {}, grid=configs, minimize=None, maximize="ms", require="ms<25"
    )
    path = made(tmp_path, sweep)
    points = load(path).conclusion().operating_points
    assert [one.winner.config for one in points] == [
        {"impl": "ref", "users": 2},
        {"impl": "good", "users": 4},
    ]
    assert "at users=4" in opening(path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"require": "cos>=0.9*baseline", "baseline": None}, "has no baseline"),
        ({"require": "cos is high"}, "cannot read"),
        ({"require": ["cos>1"]}, "takes text"),
        ({"costs": {"cos": "more"}}, "'lower' or 'higher'"),
        ({"costs": ["cos"]}, "takes a dict"),
        ({"units": {"ms": 1}}, "takes a dict"),
    ],
)
def test_a_bad_question_is_refused_before_anything_runs(tmp_path, changes, words):
    with pytest.raises(BadInput, match=words):
        replace(SWEEP, **changes).run(out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_baseline_is_plain_text_on_an_axis_of_text(tmp_path):
    sweep = Sweep(lambda kind: {}, grid(kind=["baseline", "new"]), minimize="ms", require="kind!=baseline")
    path = finished(tmp_path, sweep, lambda config, _: {"ms": 1.0 + (config["kind"] == "new")})[0].path
    assert [row["kind"] for row in load(path).best()] == ["new"]


def test_yaml_has_a_key_for_each(tmp_path):
    text = (
        "command: echo {v}\ngrid: {v: [1]}\nrequire:\n  - a<1\n  - b>2\ncosts: {a: lower}\nunits: {a: ms}\n"
    )
    (tmp_path / "s.yaml").write_text(text)
    sweep = load_sweep(str(tmp_path / "s.yaml"))
    assert (sweep.require, sweep.costs, sweep.units) == ("a<1 and b>2", {"a": "lower"}, {"a": "ms"})
    (tmp_path / "s.yaml").write_text(text.replace("lower", "less"))
    with pytest.raises(BadInput, match=r"line 6: .*'lower' or 'higher'"):
        load_sweep(str(tmp_path / "s.yaml"))
