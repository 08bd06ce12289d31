"""report.html: one file, which loads nothing else."""

import base64
import gzip
import hashlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from orchestrator.analysis import words
from orchestrator.analysis.caveats import all_caveats
from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.study_summary import blocks
from orchestrator.model.status import Status
from orchestrator.report import export, failures, files, provenance, table
from orchestrator.report.figures import Figure
from orchestrator.report.still import still
from orchestrator.report.text import factor, printable, short, verdict_word
from orchestrator.store import explanations
from orchestrator.store.folder import replacing
from orchestrator.version import VERSION

ASSETS = Path(__file__).parent / "assets"
SCRIPTS = [*sorted(set(ASSETS.glob("*.js")) - {ASSETS / "main.js"}), ASSETS / "main.js"]  # it starts the rest
# It runs before anything is painted. A preview may block scripts and still hide <noscript>.
FIRST_SCRIPT = 'document.documentElement.className = "scripted";'
MOST_VARIANTS = 12
MOST_LISTED = 200  # workloads


def write(run_data: RunData, conclusion: Conclusion, figures: Sequence[Figure], path: Path) -> None:
    html = render(run_data, conclusion, figures, path)
    with replacing(path, locked=False) as part:
        part.write_text(html, "utf-8")


def template(name: str) -> jinja2.Template:
    """Return a page's template, which escapes all that it is given."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    templates.filters |= {"factor": factor, "worded": verdict_word, "plural": words.plural}
    return templates.get_template(name, globals={"style": Markup((ASSETS / "page.css").read_text("utf-8"))})


def render(run_data: RunData, conclusion: Conclusion, figures: Sequence[Figure], path: Path) -> str:
    script = "\n".join(file.read_text("utf-8") for file in SCRIPTS)
    # Nothing in an inline script may look like the end of it, or like the start of a comment.
    vega = export.script().replace("</script", "<\\/script").replace("<!--", "\\x3c!--")
    variants = conclusion.variants
    causes, more_causes = failures.causes(run_data)
    artifacts, more_artifacts = files.artifacts(run_data)
    main_figure = next((figure for figure in figures if figure.pictures), None)
    return template("page.html").render(
        name=run_data.plan.name,
        plan=run_data.plan,
        tally=run_data.tally(),
        hardware=provenance.hardware(run_data),
        finished=run_data.finished and all(p.status is not Status.PENDING for p in run_data.space.points),
        answer=describe(conclusion, run_data),
        most_listed=MOST_LISTED,
        fixed=short(run_data.plan.held_fixed, 340),
        caveats=all_caveats(run_data),
        variants=variants[:MOST_VARIANTS] if any(len(one.compared) > 1 for one in variants) else [],
        more_variants=max(0, len(variants) - MOST_VARIANTS),
        summary=blocks(run_data.summary or ""),
        explanations=explanations.read(run_data.folder),
        figures=figures,
        main_figure=main_figure,
        still=main_figure and still(main_figure.pictures[0]),
        has_baseline=bool(run_data.plan.baselines),
        artifacts=artifacts,
        more_artifacts=more_artifacts,
        link=partial(files.link, run_data.folder.path, path),
        causes=causes,
        more_causes=more_causes,
        command=provenance.command(run_data),
        facts=provenance.facts(run_data),
        versions=provenance.versions(run_data),
        version=VERSION,
        first_script=Markup(FIRST_SCRIPT),
        scripts=[Markup(vega), Markup(script)],
        digests=Markup(" ".join(map(digest, [FIRST_SCRIPT, vega, script]))),
        data=Markup(packed(data(run_data, figures))),
    )


def data(run_data: RunData, figures: Sequence[Figure]) -> dict[str, Any]:
    names = iter(export.named(figures))
    pictures = [
        [
            {"spec": p.spec, "heading": p.heading, "marks": p.marks, "file": next(names)}
            for p in figure.pictures
        ]
        for figure in figures
    ]
    return table.data(run_data) | {"figures": pictures}


def packed(value: Any) -> str:
    """Compressed, so that a large report can be mailed. In base64, no user's text can end its element."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=3, mtime=0)).decode()


def digest(script: str) -> str:
    """The page's security policy lets only scripts with these digests run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
