"""Chromium. Every page that a test opens must end with no console message and no request."""

import functools
import shutil

import pytest
from playwright.sync_api import sync_playwright

from orchestrator.cli.main import main
from tests.report.browsing import CHROMIUM


# Not for the session: while Playwright runs, it holds the thread's event loop.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, tmp_path):
    faults, contexts = [], []

    def visit(report, width=1280, scripts=True, fragment=""):
        mailed = shutil.copy(report, tmp_path / "mailed.html")  # away from its folder
        viewport = {"width": width, "height": 720}
        contexts.append(browser.new_context(viewport=viewport, offline=True, java_script_enabled=scripts))
        page = contexts[-1].new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda r: r.url.startswith((mailed.as_uri(), "blob:", "data:")) or faults.append(r)
        )
        page.goto(mailed.as_uri() + fragment)
        if scripts:
            page.wait_for_selector("body[data-ready]")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="session")
def report_of(tmp_path_factory):
    """Gives the report of a stored run."""

    @functools.cache
    def write(folder):
        out = tmp_path_factory.mktemp("report") / folder.name
        assert main(["report", str(folder), "--out", str(out)]) == 0
        return out / "report.html"

    return write
