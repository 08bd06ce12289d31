"""The table's filter, address and CSV, in Chromium."""

import csv
import io
import math
import random
import re

from playwright.sync_api import expect

from orchestrator import BadInput, Sweep, grid, load
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.main import main
from tests.kit import FROZEN
from tests.report.browsing import IN_CHROMIUM, column, figure, saved_csv
from tests.report.kit import finished

pytestmark = IN_CHROMIUM
WORDS = ["a", "A", "f(x)", "b c", "or", "=1+1", 'x;@y,"z"\n-é']
SEEDS = [2**53, 2**53 + 1, -3]
# What the user does, and then sees: the rows' `row` column, which row 4 lacks, and the notice.
TRY_FILTERS = """texts => texts.map(text => {
  const table = document.getElementById("table"), input = table.querySelector("[type=search]");
  input.value = text;
  input.dispatchEvent(new Event("input"));
  const place = [...table.querySelectorAll("th")].findIndex(h => h.textContent === "row");
  const rows = [...table.querySelectorAll("tbody tr")].map(tr => Number(tr.cells[place].textContent || 4));
  return [rows, table.querySelector(".notice").textContent];
})"""


def odd_run(path):
    def outcome(config, repeat):
        row = WORDS.index(config["m"]) * len(SEEDS) + SEEDS.index(config["seed"])
        if row == 4:
            return {"status": "oom"}
        ms = [1, 2, 0.5, 1 + repeat / 7][row % 4]
        odd = [None, math.inf, math.nan, 0.1 + 0.2, -2.0][row % 5]
        typed = ["1.50", "10.25", "2.25", "auto", "1_0", "-inf", " 7", "9007199254740993"][row % 8]
        return {
            "row": row,
            "typed": typed,
            "ms": ms,
            "peak gb": odd,
            "fit": row % 3 == 0,
            "=note": "n" * 500 + str(row % 2),
        }

    sweep = Sweep(
        lambda m, seed: {},
        grid(m=WORDS, seed=SEEDS),
        baseline={"m": "a"},
        minimize="ms",
        show=["row"],
    )
    return finished(path, sweep, outcome)[0]


def constraints(run_data, count):
    """Well-formed constraints, a quarter of which then lose or gain a letter."""
    generator = random.Random(0)
    pick = generator.choice
    values = {
        "m": ["a", "A", "f(x)", '"b c"', "'or'", "or", "baseline", "zz"],
        "seed": [*map(str, SEEDS), "-3.0", "1_0", "9.007199254740992e15"],
        "ms": ["1", "2.", ".5", "1e0", "inf"],
        "ms__high": [repr(result.values["ms__high"]) for result in run_data.results[:4]],
        "peak gb": ["0.3", "0.30000000000000004", "-2", "nan", "Infinity"],
        "typed": ["2", "1.5", "1.50", "1e1", "b", "nan", "1_0", str(2**53)],
        "fit": ["true", "False"],
        "status": ["ok", "OOM"],
        "verdict": ["faster", "Unclear", "same"],
        "config__id": [run_data.results[0].key],
        "gpu__energy_j": ["0"],
    }

    def constraint(depth):
        if depth and generator.random() < 0.7:
            joint = pick([" and ", " or ", " OR ", ",", ", ", " "])
            return pick(["{}", "{}", "({})", "( {} )"]).format(
                joint.join(constraint(depth - 1) for _ in "ab")
            )
        name, sign = pick(list(values)), pick(["<", "<=", ">", ">=", "=", "==", "!=", "≤", "≥", "≠"])
        listed = [pick(values[name]) for _ in range(pick([1, 2, 3]) if sign in ("=", "!=", "≠") else 1)]
        return pick(["", "", " "]).join([name, sign, pick([",", ", "]).join(listed)])

    for _ in range(count):
        text = constraint(2)
        if generator.random() < 0.25:
            place = generator.randrange(len(text))
            text = text[:place] + pick(["", *"(),= \"'x"]) + text[place + pick([0, 1]) :]
        yield text


def test_the_page_and_where_keep_the_same_rows(visit, tmp_path):
    folder = odd_run(tmp_path / "run")
    run_data = RunData.read(folder)
    texts = list(constraints(run_data, 600))
    page = visit(folder.report)
    page.evaluate("history.replaceState = () => {}")  # Chromium complains of so many in a row
    answers, refused = set(), 0
    for text, (rows, notice) in zip(texts, page.evaluate(TRY_FILTERS, texts), strict=True):
        try:
            wanted = [run_data.results.index(result) for result in run_data.matching(text)]
        except BadInput:
            refused += 1
            # The page refuses it too, unless it can take a piece for a word to look for.
            is_refused = notice.startswith(("Cannot read", "There is no column")) or "compared with" in notice
            assert (is_refused and not rows) or "Looking for the text" in notice, text
        else:
            assert rows == wanted, text
            assert "Looking for the text" not in notice, text
            answers.add(tuple(rows))
    assert len(answers) > 100
    assert refused > 50


def test_the_filter_on_the_kv_study(visit, report_of):
    page = visit(report_of(FROZEN["kv"]))
    for text, (count, words) in {
        "random": (6, "Looking for the text “random” in the columns shown"),
        "oom": (1, ""),
        "status=OOM": (1, ""),
        "verdict!=unclear": (12, "Left out: 8 configs with no verdict"),
        "method=none,knorm": (13, ""),
        "method=none,knorm faster": (4, ""),
        "(knorm or random) batch_size≤8": (8, ""),
        "method=none or method=knorm and batch_size≥32": (9, ""),
        "method=KNORM": (0, "It has none, streaming_llm, knorm, random"),
        "llava": (0, "Tick “All columns” to find it in model"),
        "speedup=>1": (0, "Cannot read the filter"),
        "(speedup>1": (0, "a parenthesis is not closed"),
        "speedup>fast": (0, "holds numbers"),
    }.items():
        page.get_by_label("Filter").fill(text)
        assert len(column(page, "status")) == count, text
        assert words in page.text_content("#table .notice"), text


def test_the_address_keeps_the_view_and_the_csv_has_its_rows(visit, report_of):
    page = visit(report_of(FROZEN["kv"]))
    page.get_by_label("Filter").fill("status=ok,oom or method='a&b #+%'")
    for _ in range(2):
        page.get_by_role("button", name="speedup").click()
    page.get_by_label("All columns").check()
    page.get_by_role("link", name="Reproduce").click()
    sent = visit(report_of(FROZEN["kv"]), fragment="#" + page.url.partition("#")[2])
    assert sent.get_by_label("Filter").input_value() == "status=ok,oom or method='a&b #+%'"
    assert column(sent, "model") == column(page, "model")
    expect(sent.locator("#table h2")).to_be_in_viewport()

    rows, stored = saved_csv(sent), load(FROZEN["kv"]).rows()
    speedups = sorted((row["speedup"] for row in stored if row["speedup"]), reverse=True)
    assert [float(row["speedup"]) for row in rows if row["speedup"]] == speedups
    assert (len(rows), list(rows[0])) == (26, list(stored[0]))
    sent.evaluate("location.hash = 'filter=knorm&sort=nothing'")
    expect(sent.locator("#table .place")).to_have_text("1–6 of 6")
    assert [row["method"] for row in saved_csv(sent)] == ["knorm"] * 6


def test_the_csv_is_that_of_show(visit, tmp_path, capsys):
    folder = odd_run(tmp_path / "run")
    assert main(["show", str(folder.path), "--format", "csv"]) == 0
    printed = list(csv.DictReader(io.StringIO(capsys.readouterr().out, newline="")))
    saved = saved_csv(visit(folder.report))
    kinds = RunData.read(folder).kinds
    assert list(saved[0]) == list(printed[0])
    for ours, theirs in zip(saved, printed, strict=True):
        for name, text in ours.items():
            assert text == theirs[name] or (kinds[name] is float and float(text) == float(theirs[name]))
    assert {"'=1+1", "x;'@y,\"z\"\n'-é"} < {row["m"] for row in saved}
    assert ([row["seed"] for row in saved[:3]], "'=note" in saved[0]) == (list(map(str, SEEDS)), True)


def test_the_filter_takes_what_the_table_shows_and_shows_what_it_tests(visit, tmp_path):
    def outcome(config, repeat):
        slowdown = 1 if config["m"] == "a" else (0.7, 1.1, 1.9)[repeat]
        return {"ms": slowdown * config["n"], "hidden": config["n"] + 1}

    configs = grid(m=["a", "b"], n=[128, 256, 100_000, 131_072])
    sweep = Sweep(lambda m, n: {}, configs, baseline={"m": "a"}, minimize="ms", show=["ms"])
    page = visit(finished(tmp_path / "run", sweep, outcome)[0].report)
    assert set(column(page, "verdict")) == {"", "unclear"}
    for text, count in {
        "slower": 4,  # only the speedups' cells say so
        "100,000": 2,
        "123,333": 1,
        "333": 0,
        "n=100,000": 2,
        "n=131,072": 2,
        "n=128,256": 4,
        "(ms>100,000 and m=a) or ms<1,000.5": 5,
        "hidden≥100,001": 4,
    }.items():
        page.get_by_label("Filter").fill(text)
        assert len(column(page, "status")) == count, text
    assert column(page, "hidden") == ["100,001", "131,073"] * 2
    page.get_by_label("Filter").fill("")
    assert page.get_by_role("button", name="hidden").count() == 0


def test_the_address_keeps_a_menus_picture_and_a_jump_takes_the_keyboard_along(visit, report_of):
    page = visit(report_of(FROZEN["kv"]))
    figure(page, "Pareto").get_by_label("Picture", exact=True).select_option("batch_size=8 input_len=2048")
    sent = visit(report_of(FROZEN["kv"]), fragment="#" + page.url.partition("#")[2])
    expect(figure(sent, "Pareto")).to_have_attribute("data-drawn", "3")
    expect(figure(sent, "Pareto")).to_be_in_viewport()
    sent.get_by_role("link", name="Table").press("Enter")
    sent.keyboard.press("Tab")
    sent.keyboard.type("knorm")
    assert sent.url.endswith("#plot3=4&filter=knorm")


def test_a_price_is_never_slower(visit, tmp_path):
    sweep = Sweep(lambda m, n: {}, grid(m=["a", "b", "c"], n=[1, 2]), baseline={"m": "a"}, minimize="dollars")
    prices = {"a": 2, "b": 4, "c": 1}
    folder, _ = finished(
        tmp_path / "run", sweep, lambda c, repeat: {"dollars": prices[c["m"]] + repeat / 1e4}
    )
    page = visit(folder.report)
    shown = page.inner_text("#plots") + page.inner_text("#table")
    assert "2.00× worse" in shown and "2 better" in shown and not re.search("slower|faster", shown)
    page.get_by_label("Filter").fill("verdict=worse")
    assert column(page, "verdict") == ["worse"] * 2


def test_a_loss_that_is_the_same_is_never_slower(visit, tmp_path):
    sweep = Sweep(lambda m, n: {}, grid(m=["a", "b", "c"], n=[1, 2]), baseline={"m": "a"}, minimize="ms")
    times = {"a": 1, "b": 1.04, "c": 1.5}
    folder, _ = finished(
        tmp_path / "run", sweep, lambda c, repeat: {"ms": times[c["m"]] + repeat / 1e4}, tolerance=0.1
    )
    page = visit(folder.report)
    assert column(page, "verdict").count("same") == 2
    shown = page.inner_text("#plots") + page.inner_text("#table")
    assert set(re.findall(r"(1\.\d)\d*×\s*slower", shown)) == {"1.5"}
    assert "0.962×" in page.inner_text("#table")
