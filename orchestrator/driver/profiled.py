"""Running a config and its baseline again under the profiler. In a folder of their own, they never count."""

import copy
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.run_data import RunData
from orchestrator.driver.session import Session
from orchestrator.errors import BadInput, SweepStopped
from orchestrator.model.plan import RepeatPolicy
from orchestrator.model.profile import Profile
from orchestrator.model.status import Status
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.options import Options
from orchestrator.plan.recipe import Earlier
from orchestrator.store import journal
from orchestrator.store.explanations import profiles_in
from orchestrator.store.folder import Folder

REPEATS = 2


def profile(
    sweep: SweepDefinition, options: Options, run_data: RunData, key: str, scratch: Path
) -> dict[str, list[list[Profile]]]:
    """Return the profiles of each trial, for the baseline's id and then for the config's."""
    manifest = run_data.folder.read_manifest()
    plan = manifest.plan
    baseline = plan.pairs[key]
    pair = replace(
        plan,
        configs={one: plan.configs[one] for one in (baseline, key)},
        baselines={baseline: baseline, key: baseline},
        policy=RepeatPolicy(repeats=REPEATS, sequential=False),
        first_repeats={},
    )
    bare = copy.copy(sweep)
    bare.derive, bare.summary = None, None
    session = Session(bare, replace(options, profiled=True), Folder(scratch), pair)
    counted = journal.read(run_data.folder.journal)[0].counted()
    then, now = Earlier(counted, manifest.recipes), session.job.recipe
    changes: dict[str, str] = {}
    for last in {trial.key: trial for trial in counted if trial.key in pair.configs}.values():
        changes |= then.code_changes(last, now) | then.config_changes(last, now)
    if changes and not options.allow_changes:
        raise BadInput(
            f"changed since this run: {'; '.join(changes.values())}. --allow-changes explains today's"
        )
    with session.folder.locked():
        trials = session.run().tables.trials.to_pylist()
    found: dict[str, list[list[Profile]]] = {baseline: [], key: []}
    for trial in (trial for trial in trials if not trial["trial__excluded"]):
        if trial["status"] != Status.OK:
            raise SweepStopped(f"under the profiler, a trial ended with {trial['status']}: {trial['error']}")
        if trial["trial__artifacts"]:
            found[trial["config__id"]].append(profiles_in(scratch / trial["trial__artifacts"]))
    return found
