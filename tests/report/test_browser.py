"""The page in Chromium. Every page that a test opens must end with no console message and no request."""

import math
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect

from orchestrator import Sweep, grid, plot
from orchestrator.cli.main import main
from orchestrator.model.question import Metric
from orchestrator.subjects.served.load.search import rung
from tests.kit import folder_with
from tests.report.browsing import EXAMPLES, IN_CHROMIUM, column, figure
from tests.report.kit import MARKUP, ODD_METRIC, awkward, finished, study, study_outcome

pytestmark = IN_CHROMIUM


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    plots = [plot.beside(plot.series("loss"), plot.bars("ms"), each=["batch", "length"], title="Own")]
    return finished(tmp_path_factory.mktemp("study"), study(plots=plots), study_outcome)[0].report


def assert_readable(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    shrunk = page.locator(".chart svg").evaluate_all(
        "all => all.map(s => s.clientWidth / s.getAttribute('width'))"
    )
    assert min(shrunk) > 0.9


def test_it_opens_with_the_answer_and_has_every_part(visit, report):
    page = visit(report)
    assert page.text_content("h1").startswith("In 7 of 10 workloads, method=fast is 2.0× to 4.0× faster")
    answer, table = (page.locator(part).bounding_box()["height"] for part in ("#answer", "#answer table"))
    assert answer - table < 400  # the table has a row for each workload
    assert page.locator("figure h2").all_text_contents() == [
        "Speedup over the baseline",
        "Own",
        "ms by batch",
        "Pareto front of memory_gb and ms",
    ]
    assert page.locator(".chart svg").count() == 4
    assert "Tried to allocate 2 GiB" in page.text_content("#failures .log")
    for fact in ("python sweeps/made.py batch=1,8", "Test GPU", "torch 2.11.0"):
        assert fact in page.text_content("#reproduce")
    assert page.locator("#unfinished").count() == 0
    assert_readable(page)


def test_unclear_cells_have_no_colour_and_oom_cells_say_so(visit, report):
    page = visit(report)
    heatmap = figure(page, "Speedup")
    texts = heatmap.locator("svg text").all_text_contents()
    assert (texts.count("oom"), texts.count("fits"), sum(text.endswith("?") for text in texts)) == (1, 2, 9)
    dashed = heatmap.locator("path[stroke-dasharray]").evaluate_all(
        "all => all.map(p => p.getAttribute('fill'))"
    )
    assert dashed == ["#ffffff"] * 9
    heatmap.get_by_text("4.00×").hover(force=True)
    expect(page.locator("#tooltip")).to_contain_text("method: fast\nbatch: 8\nlength: 512")


def test_the_table_sorts_filters_and_turns_pages(visit, report):
    page = visit(report)
    place, search = page.locator("#table .place"), page.get_by_label("Filter")
    assert place.text_content() == "1–25 of 30"
    page.get_by_role("button", name="batch", exact=True).click()
    assert list(dict.fromkeys(column(page, "batch"))) == ["1", "2", "4", "8", "16"]
    for _ in range(2):
        page.get_by_role("button", name="speedup").click()
    assert column(page, "speedup")[0].startswith("4.000×")
    page.get_by_label("Next page").click()
    assert (place.text_content(), column(page, "speedup")[-3:]) == ("26–30 of 30", ["", "", ""])
    search.fill("FAST speedup < 1 and length=512")
    assert (column(page, "batch"), column(page, "verdict")) == (["1"], ["slower"])
    search.fill('"out of memory" base method!=fast method!=noisy')
    page.get_by_label("All columns").check()
    assert column(page, "error") == ["CUDA out of memory"]
    search.fill("sped>1")
    assert "no column “sped”" in page.text_content("#table .notice")


def test_only_a_symmetric_interval_is_written_with_plus_minus(visit, tmp_path):
    def outcome(config, repeat):
        return {"rate": 1000.0 + 20 * (repeat - 1), "found": rung(23)}

    sweep = Sweep(lambda kind: {}, grid(kind=["a"]), maximize="rate")
    step = {"metrics": {"found": Metric("found", resolution=math.log(2) / 16)}}
    path = folder_with(tmp_path / "run", sweep, outcome, plan_fields=step)
    assert main(["report", str(path)]) == 0
    page = visit(path / "report.html")
    cells = {"".join(cell.split()) for name in ("rate", "found") for cell in column(page, name)}
    assert cells == {"2.768[2.768,2.89]", "1,000±5.0%"}


def test_the_chosen_picture_is_saved_as_png_and_svg(visit, report):
    page = visit(report)
    own = figure(page, "Own")
    own.locator("select").select_option("batch=8 length=512")
    expect(own).to_have_attribute("data-drawn", "7")
    assert "1,024" in own.locator("svg text").all_text_contents()
    saved = {}
    for kind in ("png", "svg"):
        with page.expect_download() as download:
            own.get_by_role("button", name=kind).click()
        assert download.value.suggested_filename == f"own-batch-8-length-512.{kind}"
        saved[kind] = download.value.path()
    assert {"Own: batch=8 length=512", "1,024"} <= set(ElementTree.parse(saved["svg"]).getroot().itertext())
    with Image.open(saved["png"]) as picture:
        assert picture.width > 1800
        assert len(picture.getcolors(10**6)) > 100


def test_users_text_is_text_everywhere(visit, tmp_path):
    page = visit(finished(tmp_path / "run", *awkward())[0].report)
    for part in (
        "h1",
        "#standings",
        "#summary",
        "#table tbody",
        "#failures summary",
        ".log",
        "figure .notice",
    ):
        assert MARKUP in page.text_content(part), part
    drawn = page.locator(".chart svg text").all_text_contents()
    assert {MARKUP, "__proto__ (baseline)", "'] + x + ['\\", "{{ 7*7 }}", ODD_METRIC} <= set(drawn)
    figure(page, "Gain").get_by_text("2.00×").first.hover(force=True)
    expect(page.locator("#tooltip")).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.evaluate("window.ran")) == (0, None)


def test_a_crowded_plot_is_drawn_and_the_table_stays_small(visit, tmp_path):
    sweep = Sweep(lambda n: {}, grid(n=range(3200)), minimize="ms")
    folder, _ = finished(tmp_path / "run", sweep, lambda config, _: {"ms": config["n"] % 97}, repeats=1)
    page = visit(folder.report)
    assert (page.locator(".chart canvas").count(), page.locator("#table tbody tr").count()) == (1, 25)
    page.get_by_label("Filter").fill("n>=3199")
    assert column(page, "ms") == [str(3199 % 97)]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda folder: folder.name)
def test_the_measured_examples(visit, report_of, example):
    page = visit(report_of(example))
    assert page.locator("#unfinished, figure .notice").count() == 0
    assert page.locator("#summary").count() == 1
    assert_readable(page)
