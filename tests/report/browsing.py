"""Finding things in a report that Chromium has open."""

import csv
import shutil

import pytest

from tests.kit import ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
IN_CHROMIUM = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]
EXAMPLES = sorted(path.parent for path in ROOT.glob("examples/*/run.json"))


def figure(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title))


def drawn_texts(part):
    """The texts of the plots there, each with its lines joined."""
    lines = "t => t.children.length ? [...t.children].map(l => l.textContent).join(' ') : t.textContent"
    return part.locator(".chart svg text").evaluate_all(f"all => all.map({lines})")


def column(page, name):
    names = page.locator("#table .scroll th").evaluate_all("all => all.map(h => h.firstChild.textContent)")
    return page.locator(f"#table .scroll td:nth-child({names.index(name) + 1})").all_text_contents()


def saved_csv(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
