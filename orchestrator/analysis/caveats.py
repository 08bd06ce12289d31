"""What a reader must know before quoting a run's numbers."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more, plural, size
from orchestrator.model.plan import VerdictRule
from orchestrator.model.status import Status
from orchestrator.results.config_result import NoteCode
from orchestrator.results.drift import find_drift

MOST_OF_A_KIND = 3
MOST_WARNINGS = 10


def caveats(run_data: RunData) -> list[str]:
    return [
        *about_outputs(run_data),
        *about_the_draw(run_data),
        *about_the_environment(run_data),
        *about_trials(run_data),
        *about_configs(run_data),
        *about_drift(run_data),
    ]


def about_outputs(run_data: RunData) -> Iterator[str]:
    reasons = Counter(result.notes.get(NoteCode.OUTPUT_UNCHECKED) for result in run_data.results)
    del reasons[None]
    for reason, count in reasons.most_common(MOST_WARNINGS):
        yield f"The output of {plural(count, 'config')} was not checked, and may be wrong: {reason}."


def about_the_draw(run_data: RunData) -> Iterator[str]:
    plan = run_data.plan
    if plan.draw and len(plan.configs) < plan.draw.size:
        how = "A search chose" if plan.is_search else "This is a random sample:"
        part = f"{plural(len(plan.configs), 'config')} of a grid of {plan.draw.size:,}"
        yield f"{how} {part}. One that was not run may be better."
    if plan.is_search and not plan.policy.race:
        yield "The search's best config was partly lucky, and was not measured again."


def about_the_environment(run_data: RunData) -> Iterator[str]:
    for name in ("gpu__name", "trial__device"):
        values = run_data.environment.get(name, ())
        if len(values) > 1:
            yield f"Trials ran on different hardware: {', '.join(sorted(values))}."
    if mixed := run_data.mixed_libraries():
        yield f"Some estimates pool trials that differ in: {', '.join(mixed)}."
    if len(run_data.environment.get("trial__code", ())) > 1:
        yield "Trials ran different versions of the task's code; see trial__code in trials.parquet."


def about_trials(run_data: RunData) -> Iterator[str]:
    trials = run_data.counted("gpu__contamination", "trial__warnings")
    if disturbed := sum(bool(trial["gpu__contamination"]) for trial in trials):
        yield f"{plural(disturbed, 'trial')} counted although the GPU was shared or throttled."
    warnings: Counter[str] = Counter()
    for trial in trials:
        warnings.update(filter(None, (trial["trial__warnings"] or "").split("; ")))
    for text, count in warnings.most_common(MOST_WARNINGS):
        yield f"{plural(count, 'trial')} warned: {text}."


def about_configs(run_data: RunData) -> Iterator[str]:
    notes: dict[str, Counter[str]] = {
        "No speedup for": Counter(),
        "Speedup of": Counter(),
        "Stopped early,": Counter(),
    }
    for point in run_data.space.points:
        if point.status is not Status.OK:
            continue
        result, baseline = point.result, run_data.space.baseline(point)
        if why := result.notes.get(NoteCode.NO_SPEEDUP):
            # A failed baseline's own message is shown with the failures.
            has_failed = baseline and baseline.status.is_failure
            notes["No speedup for"][
                f"its baseline is {baseline.status}" if baseline and has_failed else why
            ] += 1
        if caveat := result.notes.get(NoteCode.SPEEDUP_CAVEAT):
            notes["Speedup of"][caveat] += 1
        if result.error:
            notes["Stopped early,"][result.error] += 1
    for opening, texts in notes.items():
        for text, count in texts.most_common(MOST_OF_A_KIND):
            yield f"{opening} {plural(count, 'config')}: {text}."


def about_drift(run_data: RunData) -> Iterator[str]:
    plan = run_data.plan
    if not plan.objective or not plan.pairs or plan.policy.rule is VerdictRule.FORMAT_1:
        return
    drift = find_drift(plan, run_data.repeats.values(plan.objective.metric))
    if drift.trends:
        names = [f"{plan.label(plan.configs[key])} (by {size(moved)})" for key, moved in drift.trends.items()]
        yield f"Do not trust a speedup that drifted steadily over its repeats: {and_more(names)}."
    elif drift.is_widespread:
        yield "Configs drift apart from their baselines over time, so verdicts are less sure than they look."
