"""Numbers are compared, sorted and matched as numbers, and shown as they were typed."""

import pytest

from orchestrator import BadInput, Sweep, grid, load
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.main import main
from orchestrator.model.units import with_unit
from orchestrator.report import export
from orchestrator.report.figures import figures
from orchestrator.store.folder import Folder
from tests.kit import folder_with


def made(path, ms=1.0, names=None, **axes):
    sweep = Sweep(lambda **config: {}, grid(**axes), minimize="ms")
    return load(
        folder_with(
            path,
            sweep,
            lambda _, n: {"ms": ms * (1 + n / 997), "trial__started": int(ms)},
            plan_fields={"names": names or {}},
        )
    )


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("x<2", ["1.50"]),
        ("x>=2.25", ["10.25", "2.25"]),
        ("x==1.5", []),
        ("x==1.50", ["1.50"]),
        ("x>a", ["auto"]),
    ],
)
def test_less_and_more_go_by_the_number_that_a_text_spells(tmp_path, where, kept):
    assert [
        row["x"] for row in made(tmp_path / "run", x=["10.25", "1.50", "2.25", "auto"]).rows(where)
    ] == kept


@pytest.mark.parametrize(
    "given", [{"x": ["10.25", "3.10", "2.25"]}, {"x": [10.25, 3.1, 2.25], "names": {"x": {"3.1": "3.10"}}}]
)
def test_a_typed_axis_is_drawn_in_order_with_its_own_labels(tmp_path, capsys, given):
    run_data = RunData.read(Folder(made(tmp_path / "run", **given).path))
    spec = figures(run_data, conclude(run_data))[0].pictures[0].spec
    assert [dot["x"] for dot in spec["hconcat"][0]["concat"][0]["data"]["values"]] == [2.25, 3.1, 10.25]
    svg = export.svg(spec)
    assert ">3.10<" in svg and ">3.1<" not in svg
    for command in (["show"], ["compare", str(run_data.folder.path)]):
        main([*command, str(run_data.folder.path)])
        words = capsys.readouterr().out.replace("=", " ").split()
        assert "3.10" in words and "3.1" not in words


@pytest.mark.parametrize(
    ("old", "new", "count"),
    [
        ({"x": ["1e-4", "2"]}, {"x": [0.0001, 2.0]}, 2),
        ({"x": [[1, 2]]}, {"x": [[1.0, 2.0]]}, 1),
        ({"x": ["3.10", "4"]}, {"x": [3.1, 4]}, 1),
        ({"x": ["3.10", "3.1"]}, {"x": ["3.1"]}, 1),
        ({"x": ["3.10", "a"]}, {"x": [3.1], "names": {"x": {"3.1": "3.10"}}}, 1),
        ({"x": [True, 5]}, {"x": [1, 5]}, 1),
        ({"x": [2, "2"]}, {"x": [2, "2"]}, 2),
    ],
)
def test_compare_matches_on_values(tmp_path, old, new, count):
    rows = made(tmp_path / "new", 2.0, **new).compare(made(tmp_path / "old", **old))
    assert [row["verdict"] for row in rows if row["old__status"] and row["new__status"]] == ["slower"] * count


def test_an_axis_that_one_run_lacks_must_be_ignored(tmp_path, capsys):
    old, new = made(tmp_path / "old", n=[1, 2]), made(tmp_path / "new", 2.0, n=[1.0, 2.0], engine=["x"])
    for command in (["compare"], ["history", "--out", str(tmp_path / "history.html")]):
        arguments = [*command, str(old.path), str(new.path)]
        assert main(arguments) == 2
        assert "--ignore engine" in capsys.readouterr().err
        assert main([*arguments, "--ignore", "engine"]) == (3 if command == ["compare"] else 0)
    assert "of 2 configs" in capsys.readouterr().out
    with pytest.raises(BadInput, match="engine"):
        new.compare(old, ignore="engin")


def test_an_ambiguous_match_is_named(tmp_path):
    old, new = made(tmp_path / "old", n=[1]), made(tmp_path / "new", n=[1], engine=["x", "y"])
    for one, other in ((old, new), (new, old)):
        with pytest.raises(BadInput, match=r"2 configs of .*new match the same one: engine=x; engine=y"):
            one.compare(other, ignore="engine")


def test_a_unit_is_printed_unless_the_name_ends_in_it():
    units = {"time_ms": "ms", "items": "ms", "tokens_per_s": "tokens/s", "peak_gb": "GiB"}
    assert [with_unit(name, units) for name in units] == [
        "time_ms",
        "items (ms)",
        "tokens_per_s",
        "peak_gb (GiB)",
    ]
