"""What a new start takes over from its folder, and what it must run again or refuse."""

import math
import socket
from dataclasses import dataclass, field, replace

from orchestrator.analysis.words import and_more, plural
from orchestrator.driver.guards.outputs import NEVER_COMPARED, awaiting_comparison, open_choice
from orchestrator.driver.guards.places import REMEDY, changed, versions_of
from orchestrator.driver.job import Job, screening_timeout
from orchestrator.errors import BadInput
from orchestrator.model.columns import CODE, LIMIT
from orchestrator.model.plan import Plan, VerdictRule
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.plan.options import Options
from orchestrator.plan.recipe import Earlier, Recipe
from orchestrator.results.cases import failed_processes
from orchestrator.results.state import RunState
from orchestrator.results.state import good as good_trials
from orchestrator.store.schema import RunManifest
from orchestrator.trial import versions


def continued(plan: Plan, earlier: Plan | None, options: Options) -> Plan:
    """Return the plan with the folder's seed and verdict rule."""
    if not earlier:
        return plan
    if earlier.task != plan.task and not options.allow_changes:
        raise BadInput(
            f"that folder holds a sweep of {earlier.task}, not of {plan.task}; choose another --out"
        )
    policy, before = plan.policy, earlier.policy

    if before.rule is not VerdictRule.FDR:
        tolerance = before.rule.default_tolerance if options.tolerance is None else options.tolerance
        policy = replace(policy, rule=before.rule, tolerance=tolerance)
    # Whoever comes back for more repeats has looked at the results.
    has_looked = before.sequential or before.repeats != policy.repeats
    if has_looked and not earlier.configs.keys().isdisjoint(plan.configs):
        policy = replace(policy, sequential=True)
    kept = {"first_repeats": earlier.first_repeats, "mixed": earlier.mixed}
    return replace(plan, policy=policy, seed=earlier.seed or plan.seed, **kept)  # type: ignore[arg-type]


@dataclass
class Resumption:
    """What a folder's trials mean for the job that is about to run."""

    changes: list[str] = field(default_factory=list)  # with these, its trials and new ones must not be pooled
    reruns: dict[str, list[Trial]] = field(default_factory=dict)  # trials that stop counting, by the reason
    first_repeats: dict[str, int] = field(default_factory=dict)  # see `Plan`
    notices: list[str] = field(default_factory=list)

    def rerun(self, trials: list[Trial], reason: str, notice: str | None = None) -> None:
        if trials:
            self.reruns[reason] = trials
            self.notices += filter(None, [notice])


def resumption(state: RunState, job: Job, earlier: RunManifest | None) -> Resumption:
    """Compare a folder's trials with today's job, and refuse what must not be mixed. It changes nothing."""
    found, plan, recipe, options = Resumption(), state.plan, job.recipe, job.options
    if not earlier:
        return found
    then = Earlier(state.history.counted(), earlier.recipes)
    found.rerun(awaiting_comparison(state, plan.configs), NEVER_COMPARED)
    good = [trial for trial in state.history.counted() if trial.status is Status.OK]
    # Whoever was asked for a choice had to change the command, and the choice may change what was read.
    last = next(reversed(state.history.trials.values()), None)
    was_asked = last and open_choice(last) and not options.allow_changes
    outdated = {last.columns.get(CODE)} - {recipe.code_id} if last and was_asked else set()
    found.rerun(
        [trial for trial in good if trial.columns.get(CODE) in outdated],
        "run again, as its output is now read in another way",
        "The output is now read in another way, so the earlier trials run again.",
    )
    good = [trial for trial in good if trial.columns.get(CODE) not in outdated]
    changes = then.code_changes(good[-1], recipe) if good else {}
    own_files: dict[str, list[str]] = {}  # by config
    for key, trial in {trial.key: trial for trial in good if trial.key in plan.configs}.items():
        for fact, phrase in then.config_changes(trial, recipe).items():
            if recipe.is_own_file(fact):
                own_files.setdefault(key, []).append(phrase)
            else:
                changes.setdefault(fact, phrase)
    if good and good[-1].key not in plan.configs:  # files that all configs name have no config of their own
        changes |= then.shared_changes(good[-1], recipe)
    found.changes = list(filter(None, [*changes.values(), changed_libraries(good, job)]))
    if found.changes:
        message = f"changed since this folder's trials ran: {and_more(found.changes, 10)}"
        if not options.allow_changes:
            raise BadInput(f"{message}. {REMEDY}")
        found.notices.append(f"Mixing old and new trials, though this has {message}.")
    rerun_for_files(found, state, own_files)
    rerun_failures(found, state, then, recipe, options)

    if len(plan.revisions) > 1 and not job.strategy.adds_configs:
        # Or a change of the machine would pass for the new revision's doing.
        joined = [keys for keys in plan.workloads.values() if not earlier.plan.configs.keys() >= set(keys)]
        found.rerun(
            [trial for keys in joined for key in keys for trial in good_trials(state.ended(key)).values()],
            "run again, beside another revision",
            "The revisions have changed, so those that ran before run again beside them.",
        )
    join_baselines(found, state, recipe, earlier.plan)
    if dropped := len({trial.key for trial in state.history.trials.values()} - plan.configs.keys()):
        found.notices.append(
            f"{dropped} earlier configs are not in this grid. Their trials stay in trials.parquet."
        )
    return found


def changed_libraries(good: list[Trial], job: Job) -> str:
    """Return how this interpreter's libraries differ from those of the last trial, if it ran in this one."""
    environments = (need.environment for need in job.needs.values())
    is_elsewhere = any(one.python or one.env or one.needs_building for one in environments)
    if not good or is_elsewhere or good[-1].columns["trial__host"] != socket.gethostname():
        return ""
    return changed(versions_of(good)[good[-1].environment], versions.installed())


def rerun_for_files(found: Resumption, state: RunState, files: dict[str, list[str]]) -> None:
    """Run the configs again whose own files have changed. A baseline takes its variants with it."""
    plan = state.plan
    keys = [key for key in plan.configs if key in files or plan.pairs.get(key) in files]
    names = and_more(
        list(dict.fromkeys(phrase for phrases in files.values() for phrase in phrases)), joint=", "
    )
    found.rerun(
        [trial for key in keys for trial in state.ended(key).values()],
        "run again, as a file that it names had changed",
        f"Changed since they ran: {names}. So {plural(len(keys), 'config')} will run again.",
    )
    found.first_repeats |= dict.fromkeys(keys, 0)


def join_baselines(found: Resumption, state: RunState, recipe: Recipe, earlier: Plan) -> None:
    """Start a variant with a new or changed file at a new repeat, so that its baseline runs beside it."""
    plan, leaving = state.plan, {trial.id for trials in found.reruns.values() for trial in trials}

    def staying(key: str) -> list[int]:
        return [repeat for repeat, trial in state.counted(key).items() if trial.id not in leaving]

    for key, baseline in plan.pairs.items() if not plan.policy.race else ():
        is_new = not staying(key) and (state.counted(key) or key not in earlier.configs)
        if is_new and any(map(recipe.is_own_file, recipe.configs[key])):
            found.first_repeats[key] = 1 + max(staying(baseline), default=-1)


def had_less_time(trial: Trial, options: Options) -> bool:
    """Return whether a screening ran into a limit of `--tune` that is now twice as long."""
    limit: float = trial.columns.get(LIMIT, math.inf)
    return trial.status is Status.TIMEOUT and screening_timeout(options) >= 2 * limit


def rerun_failures(
    found: Resumption, state: RunState, then: Earlier, recipe: Recipe, options: Options
) -> None:
    failures = failed_processes(state)
    if options.retry_failed:
        found.rerun([*failures, *state.uncompared_trials()], "run again with --retry-failed")
    elif stale := [trial for trial in failures if trial.recipe and then.has_changed(trial, recipe)]:
        notice = "The code, a file or the hardware has changed, so the configs that failed before run again."
        found.rerun(stale, "run again, as its recipe had changed", notice)
    elif hurried := [trial for trial in failures if had_less_time(trial, options)]:
        found.rerun(hurried, "run again, with more time")
    elif failed := {trial.key for trial in failures}:
        found.notices.append(f"{plural(len(failed), 'config')} failed before; --retry-failed tries again.")
