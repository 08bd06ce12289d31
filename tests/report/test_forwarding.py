"""The page as its reader meets it: on a phone, on paper, in a mail's preview, and with nobody to ask."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urljoin, urlparse
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from orchestrator import Sweep, grid, plot
from orchestrator.analysis.conclude import conclude
from orchestrator.cli.main import main
from orchestrator.driver.finish import finish
from orchestrator.report.figures import figures
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Journal
from orchestrator.trial import versions
from tests.kit import FROZEN, state_with
from tests.report.browsing import EXAMPLES, IN_CHROMIUM, column, drawn_texts, figure
from tests.report.kit import finished, run_data_of, state_of, study, study_outcome

pytestmark = IN_CHROMIUM
PHONE, A4 = 390, 703  # pixels; the paper's are those within its margins
OVERFLOW = "all => all.map(one => one.scrollWidth - one.clientWidth)"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda folder: folder.name)
def test_on_a_phone_every_plot_is_whole_and_a_row_keeps_its_config(visit, report_of, example):
    page = visit(report_of(example), PHONE)
    assert set(page.locator("html, .chart").evaluate_all(OVERFLOW)) == {0}
    sizes = page.locator(".chart svg").evaluate_all(
        "all => all.map(s => s.clientWidth / s.getAttribute('width'))"
    )
    assert min(sizes) >= 0.8
    assert page.locator(".cue:visible").count() == 0
    page.locator("#table .scroll").evaluate("frame => frame.scrollLeft = 400")
    config = page.locator("#table td.config").first
    assert 0 < config.bounding_box()["x"] < config.bounding_box()["width"] < PHONE / 2
    assert "_len=" in config.text_content()


def test_a_plot_that_cannot_fit_says_so_and_a_wider_window_undoes_the_stack(visit, tmp_path):
    sweep = replace(study(), grid=grid(method=["base", "fast"], batch=range(1, 13), length=[128]))
    page = visit(finished(tmp_path / "run", sweep, study_outcome)[0].report, PHONE)
    cue = figure(page, "Speedup").locator(".cue")
    assert (cue.is_visible(), page.locator(".cue:visible").count()) == (True, 1)
    page.set_viewport_size({"width": 1280, "height": 720})
    expect(cue).to_be_hidden()
    expect(page.locator("#table .config")).to_have_count(0)


@pytest.mark.parametrize(
    ("example", "fragment", "words", "rows", "last"),
    [
        (FROZEN["kv"], "", "26 of 26 configs.", 26, "memory_peak_gb"),
        (
            FROZEN["offload"],
            "#filter=method%3Dpool&columns=all",
            "3 of 8 configs. Filter: method=pool.",
            3,
            "kernels",
        ),
    ],
)
def test_paper_has_every_row_and_result_and_the_filter(
    visit, report_of, example, fragment, words, rows, last
):
    page = visit(report_of(example), fragment=fragment)
    # A print ends by clearing its tables, so they are kept as it begins, and then laid out at its width.
    keep = "() => window.kept = [...document.querySelector('#table .printed').children]"
    page.evaluate(f"addEventListener('beforeprint', {keep})")
    page.pdf(format="A4")
    page.evaluate("document.querySelector('#table .printed').append(...window.kept)")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4, "height": 1000})
    printed = page.locator("#table .printed")
    assert printed.locator("p").inner_text() == words
    assert printed.locator("table").first.locator("tbody tr").count() == rows
    assert printed.get_by_text(last, exact=True).is_visible()
    assert printed.locator("button").count() == 0  # a heading that is one is blank on later pages
    assert set(page.locator("html, .printed, .chart").evaluate_all(OVERFLOW)) == {0}


def test_paper_has_every_picture_of_a_menu(visit, report_of):
    page = visit(report_of(FROZEN["kv"]))
    count = "() => window.atTheEnd = document.querySelectorAll('.picture svg').length"
    page.evaluate(f"addEventListener('afterprint', {count})")
    first, second = (page.pdf(format="A4").count(b"/Type /Page\n") for _ in range(2))
    assert (first, page.evaluate("window.atTheEnd")) == (second, 7)  # the first print had them too
    front = figure(page, "Pareto")
    assert front.locator("svg:visible").count() == 1
    page.emulate_media(media="print")
    assert front.locator("svg:visible").count() == 7
    assert front.locator("h3").all_inner_texts() == front.locator("option").all_text_contents()


def test_without_javascript_the_main_plot_shows(visit, report_of, tmp_path):
    page = visit(report_of(FROZEN["kv"]), PHONE, scripts=False)
    assert page.locator("figure:visible h2").all_inner_texts() == ["Speedup over the baseline"]
    row = page.locator(".still table", has_text="input_len=2048").locator("tr", has_text="random")
    assert row.locator("td").all_inner_texts() == ["1.04×", "1.16×", "1.23×", "not run"]
    assert (page.get_by_text("need JavaScript").is_visible(), page.is_visible("#table")) == (True, False)

    def along(count):
        sweep = Sweep(lambda n: {}, grid(n=range(1, count + 1)), minimize="ms")
        return visit(
            finished(tmp_path / str(count), sweep, lambda c, r: {"ms": c["n"]})[0].report, scripts=False
        )

    short, long = (bar.bounding_box()["width"] for bar in along(2).locator(".bar div").all())
    assert long == pytest.approx(2 * short, abs=1)
    assert along(40).locator(".still img").evaluate("image => image.naturalWidth") > 800


def test_the_kv_study_has_one_scale_and_its_export_stands_alone(visit, report_of):
    page = visit(report_of(FROZEN["kv"]))
    texts = drawn_texts(page)
    assert texts.count("overall_throughput") == texts.count("35,000") == 2  # one scale for both
    assert "5.5% to 54% lower memory_peak_gb" in page.text_content("#answer")
    with page.expect_download() as download:
        figure(page, "Speedup").get_by_role("button", name="SVG").click()
    exported = " ".join(ElementTree.parse(download.value.path()).getroot().itertext())
    assert "Metric: speedup in overall_throughput" in exported
    assert "Held fixed: model=random:llava-1.5-7b output_len=64" in exported
    assert "Affected: method=streaming_llm batch_size=128 input_len=2048" in page.inner_text("#caveats")
    line = page.inner_text("#failures summary")
    assert "method=none batch_size=128 input_len=2048: torch.OutOfMemoryError: CUDA out of memory." in line
    assert "was not recorded; driver 580.178.04" in page.inner_text("#reproduce")


def test_the_offload_study_reads_one_way(visit, report_of):
    page = visit(report_of(FROZEN["offload"]))
    texts = drawn_texts(page)
    assert not [text for text in texts if "None" in text]
    assert {"random:qwen2.5-0.5b, 2048", "workload, seq_len", "5.57× slower"} <= set(texts)
    assert {"pool async pool_mib=57.0", "pool async pool_tensors=2 down_proj"} <= set(texts)
    assert texts.count("not run") == 6
    assert column(page, "speedup")[5] == "5.574× slower[5.520, 5.630]"
    assert "0.18×" not in page.inner_text("main")
    for title in ("time_ms by method", "pass by step"):
        assert drawn_texts(figure(page, title)).count("200") == 2
    warning = page.locator("#caveats details", has_text="warm-up ended; raise max_seconds")
    assert warning.locator("li").count() == 4
    assert "no longer in the run folder" in page.inner_text("#artifacts")


def test_artifacts_are_linked_and_the_commit_and_cuda_are_given(visit, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.version", SimpleNamespace(cuda="12.8"))
    monkeypatch.setitem(sys.modules, "paddle.version", SimpleNamespace(cuda_version="False"))
    recorded = versions.imported() | {"nvidia-driver": "580", "nvidia-driver-cuda": "13.0"}
    sweep, folder = Sweep(lambda n: {}, grid(n=[1, 2]), minimize="ms"), Folder(tmp_path / "a run")
    state = state_of(sweep, lambda c, r: {"ms": c["n"]}, repeats=1)
    plan = replace(state.plan, commit="c0ffee" * 6, is_dirty=True)
    ours, foreign = (replace(trial, versions=recorded) for trial in state.history.trials.values())
    folder.path.mkdir()
    folder.write_plan(plan)
    ours.columns.update(folder.keep(ours.id, b"", {"rank1/a #1?.json": b"[1]"}))
    (tmp_path / "private").write_text("")
    foreign.columns["trial__artifacts"] = ".."
    finish(sweep, folder, state_with(plan, [ours, foreign]), pytest.fail)

    page = visit(folder.report)
    (link,) = page.locator("#artifacts a").all()
    target = urlparse(urljoin(folder.report.as_uri(), link.get_attribute("href")))
    assert json.loads(Path(unquote(target.path)).read_text()) == [1]
    facts = page.inner_text("#reproduce")
    assert f"{plan.commit}, with changes that were not committed" in facts
    assert "12.8 in torch; driver 580, for CUDA up to 13.0" in facts


def test_what_ran_out_of_memory_draws_no_empty_plot(visit, tmp_path):
    def out_of_memory(config, repeat):
        return {"status": "oom", "error": "out of memory", "series": {"loss": [2.0, 1.0]}}

    page = visit(finished(tmp_path / "run", study(), out_of_memory)[0].report)
    assert page.locator("figure").count() == 0
    assert "length=128: out of memory (29 more configs like it)" in page.inner_text("#failures summary")

    sweep = study(plots=[plot.bars("ms", each="batch", title="Own")])
    run_data = run_data_of(sweep, lambda c, r: (out_of_memory if c["batch"] == 16 else study_outcome)(c, r))
    own = next(one for one in figures(run_data, conclude(run_data)) if one.title == "Own")
    assert len(own.pictures) == 4
    assert "Not drawn, since no config there has a result: batch=16." in own.caption


def test_a_unit_stands_in_the_answer_the_table_and_the_plots(visit, tmp_path):
    page = visit(finished(tmp_path / "run", study(units={"ms": "CPU ms"}), study_outcome)[0].report)
    assert page.locator("#table th small").all_text_contents() == ["CPU ms"]
    assert " CPU ms" in page.text_content("#answer")
    assert any(text.startswith("ms (CPU ms)") for text in drawn_texts(page))


def test_a_history_fits_a_phone_and_its_text_keeps_its_size(visit, tmp_path):
    def run(day, ms):
        sweep = replace(study(), grid=grid(method=["base"], batch=[1], length=[1]))
        state, folder = (
            state_of(sweep, lambda c, r: {"ms": ms}),
            Folder(tmp_path / f"a-long-name-{day}" / "run"),
        )
        for trial in state.history.trials.values():
            trial.columns["trial__started"] = 86400.0 * day
        folder.path.mkdir(parents=True)
        folder.write_plan(state.plan)
        with closing(Journal(folder.journal, 0)) as journal:
            for trial in state.history.trials.values():
                journal.add(trial)
        return str(folder.path)

    assert main(["history", *map(run, (1, 2, 3), (10, 10, 20)), "--out", str(tmp_path / "h.html")]) == 0
    page = visit(tmp_path / "h.html", PHONE, scripts=False)
    assert page.locator("html").evaluate_all(OVERFLOW) == [0]
    boxes = [text.bounding_box() for text in page.locator("svg text").all()]
    assert len(boxes) == 5 and all(
        box["height"] >= 12 and 0 < box["x"] < PHONE - box["width"] for box in boxes
    )
