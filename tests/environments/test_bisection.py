import json
import random
import sys

import pytest

from benchmarks.bisection import bisect, finding_of, first_plan, simulate, straight, times_with
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.run import load_sweep
from orchestrator.driver.job import expand
from orchestrator.driver.resume import resumption
from orchestrator.errors import BadInput
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.store import schema, tables
from orchestrator.store.folder import Folder
from orchestrator.store.schema import RunManifest
from tests.kit import ROOT, job_of, raysweep, state_with, trial_of


def ended(times, state=None, **how):
    rng = random.Random(1)
    state = state or RunState(first_plan(straight(16)))
    return bisect(state, times, lambda: rng.gauss(0, 0.002), rng, **how)


def answer(state):
    assert schema.load(type(state.plan), json.loads(schema.dump(state.plan))) == state.plan
    run_data = RunData(Folder("unused"), state.plan, tables.build(state))
    described = describe(conclude(run_data), run_data)
    return " ".join([described.headline, *(text for part in described.parts.values() for text in part)])


@pytest.mark.parametrize(
    ("steps", "broken", "expected"),
    [
        ({11: 1.2}, (), "First slower commit: 11 Change 11 It takes 20% more time than its parent 10 ("),
        ({1: 1.2}, (), "First slower commit: 1 "),
        ({16: 1.2}, (), "First slower commit: 16 "),
        ({11: 1.2}, (7, 8, 9), "First slower commit: 11 "),
        ({11: 1.2}, (10, 11), "it is among the 3 commits in 9..12"),
        ({}, (), "the ends do not differ"),
        ({5: 0.8}, (), "16 is faster than 0"),
        ({3: 1.05, 12: 1.3}, (), "First slower commit: 3 Change 3 The loss came in 2 steps"),
        (dict.fromkeys(range(1, 17), 1.003), (), "it may have come in small steps"),
        ({11: 1.2}, (0,), "cannot go on without 0 Change 0"),
    ],
)
def test_what_a_bisection_says(steps, broken, expected):
    assert expected in answer(ended(times_with(steps, broken, 16)))


def test_it_resumes_from_its_trials_alone():
    times = times_with({11: 1.2}, count=16)
    part = ended(times, most=20)
    assert "has not ended" in answer(part)
    whole = ended(times, state=RunState(part.plan, part.history))
    assert finding_of(whole).losses[0].suspects == ("11",)
    assert len(whole.history.trials) == len(ended(times).history.trials)


def test_at_three_percent_noise():
    found = simulate(8, [1.1])
    assert (found["right"], found["wrong"]) == (1, 0)
    assert found["trials"] <= 120


def plan_of(**options):
    return expand(load_sweep("s.yaml"), Options.checked(**options), "test")


@pytest.mark.parametrize("is_the_merges_fault", [False, True])
def test_a_merge_is_followed_into_its_branch(repo, is_the_merges_fault):
    """The branch forks before the good commit, which made everything faster."""
    root = repo.commit("Root", {"s.yaml": "command: sleep 0"})
    repo.git("branch", "side")
    good, later = (repo.commit(name, {"main.txt": name}) for name in "ab")
    repo.git("checkout", "side")
    side = [repo.commit(name, {"side.txt": name}) for name in "cde"]
    repo.git("checkout", "main")
    repo.git("merge", "side", "-m", "Merge")
    merge, bad = repo.git("rev-parse", "HEAD")[:12], repo.commit("Last", {"main.txt": "f"})
    slow = 2.0 if is_the_merges_fault else 2.4
    times = {root: 2, good: 1, later: 1, side[0]: 2, side[1]: slow, side[2]: slow, merge: 1.2, bad: 1.2}
    plan = plan_of(git=f"{good}..HEAD", bisect=True)
    (loss,) = finding_of(ended(times, RunState(first_plan(plan.revisions, plan.bisection)))).losses
    assert (loss.suspects, loss.merge) == (((merge,), None) if is_the_merges_fault else ((side[1],), merge))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"git": "HEAD~1,HEAD"}, "needs a range"),
        ({"git": "HEAD~1..HEAD"}, "choose it, as with n=1"),
        ({"git": "HEAD~1..HEAD", "repeats": 3}, "takes no --repeats"),
        ({}, "add --git"),
    ],
)
def test_bad_input(repo, options, message):
    for text in "ab":
        repo.commit(text, {"s.yaml": "command: sleep {n}\ngrid: {n: [1, 2]}"})
    with pytest.raises(BadInput, match=message):
        plan_of(bisect=True, **options)


def test_old_revisions_run_again_beside_a_new_one(repo):
    for text in "abc":
        repo.commit(text, {"s.yaml": "command: sleep 0"})
    before, after = plan_of(git="HEAD~2,HEAD~1"), plan_of(git="HEAD~1,HEAD")
    state = state_with(after, [trial_of(after, key, 0) for key in after.configs])

    def run_again(earlier):
        job = job_of(load_sweep("s.yaml"), git="HEAD~1,HEAD", allow_changes=True)
        found = resumption(state, job, RunManifest(plan=earlier))
        return [trial.key for trials in found.reruns.values() for trial in trials]

    assert (run_again(before), run_again(after)) == (list(after.configs), [])


@pytest.mark.slow  # it has a Ray of its own
def test_a_whole_bisection_of_a_program_with_cases(repo, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    commits = []
    for number, ms in enumerate([10.01, 10.01, "(", 10.01, 15.01, 15.01]):
        rows = f"[dict(name='flat', ms=5.001), dict(name='hit', ms={ms})]"
        commits.append(repo.commit(f"Change {number}", {"b.py": f"import json; print(json.dumps({rows}))"}))
    command = [
        "cmd",
        f"{sys.executable} b.py",
        "--results",
        "stdout",
        "--results-key",
        "name",
        "--minimize",
        "ms",
    ]
    command += ["--git", "HEAD~5..", "--bisect", "--build", f"{sys.executable} b.py", "--address", "local"]
    first, again = raysweep(*command), raysweep(*command)
    for done in (first, again, raysweep("show", "runs/b")):
        assert f"First slower commit: {commits[4]} Change 4" in done.stdout, done.stdout + done.stderr
        assert done.returncode == 0
    assert "the case hit" in " ".join(first.stdout.split())
    assert "Nothing ran" in again.stderr
