"""`raysweep explain`."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import Parser
from orchestrator.errors import BadInput, unknown
from orchestrator.model.scratch import scratch_folder

if TYPE_CHECKING:
    from orchestrator.analysis.run_data import RunData
    from orchestrator.plan.definition import SweepDefinition
    from orchestrator.plan.options import Options
    from orchestrator.results.config_result import ConfigResult

TEXT_WIDTH = 130


def main(argv: Sequence[str]) -> int:
    about = "Say why a config differs from its baseline. Both run again, under the profiler."
    parser = Parser("raysweep explain", about)
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("axes", nargs="*", metavar="AXIS=VALUE", help="enough to single the config out")
    parser.add_argument("--region", metavar="NAME", help="only this measure.time or measure.phase")
    parser.add_argument("--sweep", metavar="FILE", help="the sweep's file, if it has moved")
    parser.add_argument("--address", metavar="HOST:PORT", help="Ray cluster to join, or 'local'")
    parser.add_argument("--allow-changes", action="store_true", help="even if the task's code has changed")
    given = parser.read(argv)

    from orchestrator.analysis.run_data import RunData
    from orchestrator.cli.choose import one_config
    from orchestrator.store.folder import Folder

    run_data = RunData.read(Folder(given.folder))
    variants = [result for result in run_data.results if result.key in run_data.plan.pairs]
    if not variants:
        raise BadInput("this run has no baseline, so there is no difference to explain")
    result = one_config(run_data, given.axes, variants, "is a baseline; name a variant")
    for one in (result, run_data.space.by_id[run_data.plan.pairs[result.key]].result):
        if not one.repeats or one.repeats == one.failed_repeats:
            raise BadInput(f"{run_data.plan.label(one.config)} is {one.status}, so it has no time to explain")
    extra = {"allow_changes": given.allow_changes} | ({"address": given.address} if given.address else {})
    sweep, options = restarted(run_data, given.sweep, extra)
    with scratch_folder("raysweep-") as scratch:
        explain(sweep, options, run_data, result, given.region, Path(scratch, "run"))
    return 0


def restarted(run_data: RunData, file: str | None, extra: dict[str, Any]) -> tuple[SweepDefinition, Options]:
    """Return the sweep and the options that the run was last started with. It changes to their folder."""
    from orchestrator.cli import run
    from orchestrator.plan.options import Options, over

    start = run_data.folder.read_manifest().start
    if not file and start.folder and os.path.isdir(start.folder):
        os.chdir(start.folder)
    if not (file := file or start.file):
        raise BadInput(
            "this run has no sweep file. A command has no measure.time to profile; "
            "for a task, name the file with --sweep"
        )
    try:
        sweep = run.load_sweep(file)
    except BadInput as error:
        raise BadInput(f"cannot load the run's sweep: {error}. --sweep names its file") from None
    revisions = {"git": list(run_data.plan.revisions)} if run_data.plan.revisions else {}
    return sweep, Options.checked(**over(sweep.origin.limits, start.options | revisions | extra))


def explain(
    sweep: SweepDefinition,
    options: Options,
    run_data: RunData,
    result: ConfigResult,
    wanted: str | None,
    scratch: Path,
) -> None:
    from rich.console import Console

    from orchestrator.analysis.explanation import regions
    from orchestrator.driver.finish import report
    from orchestrator.driver.profiled import profile
    from orchestrator.store import explanations
    from orchestrator.terminal import explanation
    from orchestrator.terminal.text import console, say

    found = regions(
        run_data, profile(sweep, options, run_data, run_data.plan.process_of(result.key), scratch)
    )
    if not found:
        raise BadInput("there is nothing to profile: the two configs share no measure.time or measure.phase")
    if wanted:
        names = [region.name for region in found]
        if wanted not in names:
            raise unknown("region", wanted, names)
        found = [found[names.index(wanted)]]
    traces = {}
    for number, region in enumerate(found[: explanation.MOST_REGIONS], 1):
        for role, side in (("baseline", region.baseline), ("variant", region.variant)):
            traces[f"{number}-{re.sub('[^A-Za-z0-9_]+', '_', region.name)[:50]}-{role}.json.gz"] = (
                side.profile.trace
            )
    out, text = console(), io.StringIO()
    for target in (out, Console(file=text, width=TEXT_WIDTH, markup=False, highlight=False, emoji=False)):
        explanation.show(target, run_data, result, found)
    say(out, "\nTraces, for ui.perfetto.dev:")
    for path in explanations.save(run_data.folder, result.key, text.getvalue(), traces):
        say(out, f"  {path}")
    report(run_data, lambda text: say(console(stderr=True), text))
