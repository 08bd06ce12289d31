"""A sweep that has not finished, as another terminal sees it."""

from rich.console import Console

from orchestrator.analysis import effects
from orchestrator.analysis.run_data import RunData
from orchestrator.model.plan import Plan
from orchestrator.model.status import Status
from orchestrator.store.running import SILENT_S, DriverStatus, RunningTrial, Snapshot
from orchestrator.terminal.progress import duration, tally
from orchestrator.terminal.text import one_line, say_wrapped

RESUMES = "The same command resumes it."


def is_provisional(run_data: RunData, driver: DriverStatus) -> bool:
    has_pending = any(result.status is Status.PENDING for result in run_data.results)
    return driver.is_running or driver.was_killed or has_pending


def state(driver: DriverStatus, plan: Plan | None = None) -> str:
    """Return whether an unfinished sweep is running, and how far it is."""
    snapshot, resumes = driver.snapshot, "" if plan and plan.is_ab else f" {RESUMES}"
    if plan and plan.tuning:
        resumes += " If its time is up, give a larger --tune."
    if not snapshot:
        return "Running." if driver.is_running else f"Not running, and not finished.{resumes}"
    if driver.was_killed:
        return f"Not running: its driver on {snapshot.host} was last seen {ago(snapshot)}.{resumes}"
    if snapshot.age_s > SILENT_S:
        return f"Its driver on {snapshot.host} is suspended or stuck: it last reported {ago(snapshot)}."
    if snapshot.is_ending:
        return "Writing its results."
    if snapshot.total is None:
        return "Starting."
    unknown = ", time left not known yet" if snapshot.seconds_left is None else ""
    return f"Running: {tally(snapshot)}{unknown}."


def ago(snapshot: Snapshot) -> str:
    return f"{duration(max(0, snapshot.age_s))} ago"


def trial_line(trial: RunningTrial, snapshot: Snapshot) -> str:
    seconds = max(0, snapshot.taken - trial.began)
    line = f"{one_line(trial.name)}, repeat {trial.repeat}, on {trial.place}, for {duration(seconds)}"
    return line + (f": {one_line(trial.said)}" if trial.said else "")


def verdicts(run_data: RunData) -> str:
    found = effects.tally(run_data.results)
    return f"Provisional verdicts: {found}." if found else "No verdict yet."


def show(out: Console, driver: DriverStatus, run_data: RunData | None) -> None:
    """Print how far the sweep is, what runs where, and the verdicts so far."""
    plan = run_data.plan if run_data else None
    say_wrapped(out, state(driver, plan), "bold" if driver.is_running else "bold yellow")
    if driver.is_running and (snapshot := driver.snapshot):
        for trial in sorted(snapshot.trials, key=lambda trial: trial.place):
            say_wrapped(out, trial_line(trial, snapshot), indent=2)
        if snapshot.notice and not snapshot.trials:
            say_wrapped(out, one_line(snapshot.notice, 400), "dim", indent=2)
    if run_data and run_data.plan.baselines:
        say_wrapped(out, verdicts(run_data))
