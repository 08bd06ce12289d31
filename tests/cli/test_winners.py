"""`show --winners` and `Run.winners`, on a stored run."""

import json

import pytest

from orchestrator import BadInput, load
from orchestrator.cli.main import main
from tests.kit import FROZEN

FOLDER = str(FROZEN["kv"])


def shown(capsys, *flags):
    assert main(["show", FOLDER, "--winners", *flags]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("where", [None, "memory_peak_gb<20"])
def test_each_workload_has_the_row_of_its_best_config(capsys, where):
    run, best = load(FOLDER), {}
    allowed = [row for row in run.rows(where) if row["status"] == "ok" and not row.get("require__failed")]
    for row in sorted(allowed, key=lambda row: row["overall_throughput"]):
        best[row["config__baseline"]] = row["config__id"]
    winners = [row["config__id"] for row in run.winners(where)]
    assert sorted(winners) == sorted(best.values()) and 1 < len(winners) < len(allowed)

    flags = ["--where", where] if where else []
    assert [row["config__id"] for row in json.loads(shown(capsys, *flags, "--format", "json"))] == winners
    assert len(shown(capsys, *flags, "--format", "csv").splitlines()) == 1 + len(winners)
    table = shown(capsys, *flags).partition("─\n")[2].partition("\n\n")[0]
    assert len(table.splitlines()) == len(winners)


def test_a_question_without_one_winner_is_refused(capsys):
    assert main(["show", FOLDER, "--winners", "--minimize", "a", "--maximize", "b"]) == 2
    assert "one metric" in capsys.readouterr().err
    with pytest.raises(BadInput, match="nothing"):
        load(FOLDER).winners("nothing<1")
