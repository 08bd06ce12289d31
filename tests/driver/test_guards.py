"""The guards, behind a real dispatcher and journal. The tests play the slots."""

import signal
from collections import Counter
from dataclasses import replace

import pytest

from orchestrator import grid
from orchestrator.driver.cluster_state import ClusterState
from orchestrator.driver.dispatcher import Dispatcher
from orchestrator.driver.finish import judged
from orchestrator.driver.guards import GUARDS
from orchestrator.driver.guards.guard import Guard, Rerun, Stop
from orchestrator.driver.guards.outputs import ATTEMPTS
from orchestrator.driver.guards.places import FAILED_STARTS, LOSSES_OF_ONE_TRIAL
from orchestrator.driver.interruption import Interruption
from orchestrator.driver.run_writer import RunWriter
from orchestrator.errors import BadInput, SweepStopped
from orchestrator.model.capacity import Capacity, Node
from orchestrator.model.output import Agreement, Output, OutputCheck
from orchestrator.model.status import Status
from orchestrator.slot.events import Finished, Refusal, SlotLoss, Written
from orchestrator.store import journal
from orchestrator.store.folder import Folder
from orchestrator.terminal.progress import Progress
from tests.kit import command_sweep, job_of, trial_of

LOSS = SlotLoss(Status.CRASHED, "its node died")
OUTPUT = Output("digest", "float32[1]")


class Driver:
    """A sweep on three machines, each with one slot."""

    def __init__(self, path, more_guards, count, question, options):
        question = {"minimize": "ms"} | question
        sweep = command_sweep(path, "echo {n}", grid(n=range(count)), question, metrics={"ms": r"(\d+)"})
        job, self.folder = job_of(sweep, **{"repeats": 1} | options), Folder(path)
        self.writer = RunWriter(self.folder, job.plan, self.folder.write_plan)
        self.state, self.notices, self.interruption = self.writer.state, [], Interruption()
        job.strategy.start(self.state)
        self.cluster = ClusterState(lambda: Capacity(Counter({Node(0, 1): 3})), self.notices.append)
        self.cluster.reserve({need.resources for need in job.needs.values()})
        progress = Progress(job.plan)
        progress.notice = self.notices.append
        seen = self.state, self.cluster, job.options, self.interruption
        guards = [
            one(*seen, lambda: judged(sweep, self.folder, self.state, print)) for one in GUARDS + more_guards
        ]
        self.dispatcher = Dispatcher(job, self.writer, self.cluster, progress, guards)

    def start(self):
        block = self.dispatcher.next_request().block
        self.dispatcher.started(block.id)
        return block

    def report(self, block, spec, place="a", status="ok", written=None, **fields):
        trial = trial_of(self.state.plan, spec.key, spec.repeat, status, block.id, ms=1.0)
        trial = replace(trial, place=place, **fields)
        self.dispatcher.heard(block.id, place, Finished(trial, b"", written=written))
        return trial

    def run(self, *how, **fields):
        """Run the next block to its end. Return its last trial."""
        block = self.start()
        trials = [self.report(block, spec, *how, **fields) for spec in block.specs]
        self.dispatcher.ended(block.id, None)
        return trials[-1]

    def why_excluded(self, trial):
        return journal.read(self.folder.journal)[0].reason_excluded(trial.id)

    def has_said(self, text):
        return sum(text in notice for notice in self.notices)


@pytest.fixture
def driver_of(tmp_path):
    made = []

    def make(*guards, count=6, question=None, **options):
        made.append(Driver(tmp_path, list(guards), count, question or {}, options))
        return made[-1]

    yield make
    for driver in made:
        driver.writer.close()


class WarmUp(Guard):
    """The example of docs/reference/architecture.md."""

    def arriving(self, trial):
        if trial.metrics.get("compiled"):
            yield Rerun([trial], "it filled a cache")


def test_a_new_guard_reruns_a_trial_that_never_counts(driver_of):
    driver = driver_of(WarmUp, count=1)
    cold = driver.run(metrics={"ms": 900.0, "compiled": True})
    assert not driver.dispatcher.is_over()
    warm = driver.run()
    assert driver.dispatcher.is_over()
    assert (driver.why_excluded(cold), driver.why_excluded(warm)) == ("it filled a cache", None)


def test_only_the_first_failures_of_a_kind_are_announced(driver_of):
    driver = driver_of(count=6)
    for size in (1, 20, 300, 4000, 5):
        driver.run("a", "oom", error=f"it needs {size} MiB")
    driver.run("a", "oom", error="the host has no memory")
    assert (driver.has_said("oom: n="), driver.has_said("the host has no memory")) == (4, 1)


def test_trials_whose_gpus_have_other_links_are_not_pooled(driver_of):
    driver = driver_of()

    def run(place, layout, links):
        return driver.run(place, hardware="H100", gpu_layout=layout, columns={"gpu__links": links})

    trials = run("a", "gpu 2", "NVLink"), run("b", "gpu 4", "PCIe"), run("c", "gpu 2", "PCIe")
    assert [bool(driver.why_excluded(trial)) for trial in trials] == [False, False, True]
    assert list(driver.cluster.set_aside) == ["c"] and "links are PCIe" in driver.cluster.set_aside["c"]


def test_a_new_guard_stops_after_the_first_trial_and_keeps_it(driver_of):
    class Doubt(Guard):
        def counted(self, trial):
            yield Stop(BadInput("1,500 is ambiguous"))

    driver = driver_of(Doubt)
    with pytest.raises(BadInput, match="ambiguous"):
        driver.run()
    assert len(journal.read(driver.folder.journal)[0].counted()) == 1
    assert driver.dispatcher.next_request() is None


@pytest.mark.parametrize(
    ("other", "allow_changes", "reason"),
    [
        ({"hardware": "A100"}, True, "it is a A100, and this run's trials ran on a H100"),
        ({"versions": {"torch": "2"}}, False, "torch 1 → 2"),
        ({"versions": {"torch": "2"}}, True, ""),
    ],
)
def test_a_place_that_differs_is_set_aside(driver_of, other, allow_changes, reason):
    driver, usual = driver_of(allow_changes=allow_changes), {"hardware": "H100", "versions": {"torch": "1"}}
    driver.run("a", **usual)
    trial = driver.run("b", **usual | other)
    assert reason in (driver.why_excluded(trial) or "")
    assert bool(driver.why_excluded(trial)) == (driver.cluster.closed == ["b"]) == bool(reason)


@pytest.mark.parametrize(("number", "counts"), [(signal.SIGTERM, False), (signal.SIGINT, True)])
def test_a_signal_stops_the_sweep_and_may_have_cut_a_trial_short(driver_of, number, counts):
    driver = driver_of()
    block = driver.start()
    with driver.interruption, pytest.raises(KeyboardInterrupt):
        signal.raise_signal(number)
    assert (not driver.why_excluded(driver.report(block, block.specs[0]))) == counts
    assert driver.dispatcher.is_over()


@pytest.mark.parametrize("elsewhere", ["ok", "error"])
def test_a_place_is_blamed_only_if_its_failed_config_works_elsewhere(driver_of, elsewhere):
    driver = driver_of()
    failed = [driver.run("bad", "error") for _ in range(3)]
    assert driver.cluster.closed == ["bad"]
    assert driver.run("good", elsewhere).key == failed[-1].key
    is_blamed = elsewhere == "ok"
    assert driver.cluster.closed == ["bad"] * is_blamed
    assert bool(driver.why_excluded(failed[0])) == driver.has_said("Set aside bad") == is_blamed


def test_a_sweep_ends_when_every_place_has_refused(driver_of):
    driver = driver_of()
    for place in "abc":
        assert not driver.dispatcher.is_over()
        driver.dispatcher.heard(driver.start().id, place, Refusal(place, "no driver"))
    with pytest.raises(BadInput, match=r"nothing is left to run on\. c: no driver"):
        driver.dispatcher.is_over()


def test_a_trial_is_blamed_only_if_it_keeps_losing_its_slot(driver_of):
    driver = driver_of(count=1)
    for _ in range(LOSSES_OF_ONE_TRIAL):
        assert not driver.state.history.trials
        driver.dispatcher.ended(driver.start().id, LOSS)
    assert [trial.status for trial in driver.state.history.counted()] == [Status.CRASHED]
    assert driver.dispatcher.is_over()


def test_slots_that_never_start_end_the_sweep(driver_of):
    dispatcher = driver_of().dispatcher
    for _ in range(FAILED_STARTS + 2 * 3):
        dispatcher.ended(dispatcher.next_request().block.id, LOSS)
    with pytest.raises(SweepStopped, match="cannot start a slot"):
        dispatcher.ended(dispatcher.next_request().block.id, LOSS)


def during(start):
    return {"trial__host": "here", "trial__started": start, "trial__ended": start + 1}


def side_by_side(driver, files):
    """Two trials that overlap, and both see `files`."""
    blocks = [driver.start(), driver.start()]
    trials = [driver.report(block, block.specs[0], written=files, columns=during(0)) for block in blocks]
    for block in blocks:
        driver.dispatcher.ended(block.id, None)
    return trials


@pytest.mark.parametrize("name", ["kernel", "out_1.json", "20250101", ".hidden"])
@pytest.mark.parametrize("count", [1, 2, None])
def test_a_file_is_suspected_by_its_writes_and_never_by_its_name(driver_of, name, count):
    driver = driver_of()
    trials = side_by_side(driver, {name: Written(1, count, False)})
    assert [bool(driver.why_excluded(trial)) for trial in trials] == [count != 1] * 2
    assert (driver.cluster.limit == 1) == (count != 1)


@pytest.mark.parametrize(("names", "is_shared"), [(["a.pt", "a.pt"], True), (["a.pt", "b.pt"], False)])
def test_trials_stay_apart_only_if_they_write_the_file_themselves(driver_of, names, is_shared):
    driver = driver_of()
    side_by_side(driver, {"a.pt": Written(1, 5, False)})
    for start, name in zip((2, 4), names, strict=True):
        alone = driver.run(written={name: Written(2, 5, False)}, columns=during(start))
        assert not driver.why_excluded(alone)
    assert (driver.cluster.limit == 1) == driver.has_said("one at a time") == is_shared


@pytest.mark.parametrize(("count", "collides"), [(5, False), (10, True)])
def test_a_file_may_be_written_as_often_as_one_trial_does_that(driver_of, count, collides):
    driver = driver_of()
    side_by_side(driver, {"a.pt": Written(1, 5, False)})
    for start, name in ((-2, "a.pt"), (-4, "b.pt")):
        driver.run(written={name: Written(2, 5, False)}, columns=during(start))
    trials = side_by_side(driver, {"c.pt": Written(3, count, False)})
    assert [bool(driver.why_excluded(trial)) for trial in trials] == [collides] * 2


@pytest.mark.parametrize("was_read", [True, False])
def test_repeats_take_turns_if_they_read_a_file_that_both_write(driver_of, was_read):
    driver, files = driver_of(count=1, repeats=3), {"out": Written(1, 2, was_read)}
    assert [bool(driver.why_excluded(trial)) for trial in side_by_side(driver, files)] == [was_read] * 2
    driver.run(written={"out": Written(2, 1, was_read)}, columns=during(2))
    assert (driver.cluster.limit, driver.cluster.repeats_take_turns) == (None, was_read)


def test_three_trials_without_the_metric_end_the_sweep(driver_of):
    driver = driver_of()
    for _ in range(2):
        driver.run(metrics={"mss": 1.0})
    with pytest.raises(SweepStopped, match="gave no ms to rank by"):
        driver.run(metrics={"mss": 1.0})


def test_a_warning_is_shown_once(driver_of):
    driver = driver_of()
    for _ in range(2):
        driver.run(warnings=["the GPU throttled"])
    assert driver.has_said("A trial warned: the GPU throttled.") == 1


def with_outputs(driver):
    """Report a block whose outputs are not compared yet. Return it, and its variant's trial."""
    driver.cluster.max_parallel = 1  # or the variant and its baseline would each get a slot
    block = driver.start()
    trials = [driver.report(block, spec, outputs={"y": OUTPUT}) for spec in block.specs]
    return block, next(trial for trial in trials if trial.key in driver.state.plan.pairs)


def test_a_wrong_output_is_shown_at_once(driver_of):
    driver = driver_of(count=2, question={"baseline": {"n": 0}})
    block, trial = with_outputs(driver)
    check = OutputCheck(trial.id, driver.state.plan.pairs[trial.key], Agreement.DIFFERS, "y is off by 3")
    driver.dispatcher.heard(block.id, "a", check)
    assert driver.has_said("wrong: n=1: y is off by 3") == 1


def test_an_uncompared_output_runs_again_but_not_forever(driver_of):
    driver = driver_of(count=2, question={"baseline": {"n": 0}})
    for attempt in range(1, ATTEMPTS + 1):
        block, trial = with_outputs(driver)
        driver.dispatcher.ended(block.id, None)
        assert bool(driver.why_excluded(trial)) == (attempt < ATTEMPTS)
    assert driver.state.history.checks[trial.id].agreement is Agreement.UNCHECKED
    assert driver.dispatcher.is_over()
