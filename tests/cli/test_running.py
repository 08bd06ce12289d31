"""`show` and `logs` on folders in each state."""

import json
import time
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Sweep, grid
from orchestrator.cli.main import main
from orchestrator.driver.cluster_state import ClusterState
from orchestrator.model.capacity import Capacity, Node
from orchestrator.model.needs import Resources
from orchestrator.model.secrets import Secrets
from orchestrator.model.trial import Activity, Block, TrialSpec
from orchestrator.slot import supervise
from orchestrator.store import running
from orchestrator.store.folder import Folder
from orchestrator.terminal.progress import Progress, tally
from tests.kit import FROZEN, command_sweep, folder_with, job_of
from tests.report.kit import finished
from tests.results.test_cases import sweep_of, swept

KV = FROZEN["kv"]
SWEEP = Sweep(lambda n: {}, grid(n=[1, 2]), baseline={"n": 1}, minimize="ms")


@pytest.fixture
def printed(capsys):
    def printed(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return printed


@pytest.mark.parametrize(
    ("host", "age_s", "is_locked", "words"),
    [
        (
            None,
            0,
            True,
            "Running: 6/8 trials, at least 0:01:10 left.\n  n=2, repeat 3, on a GPU 1, for 0:00:07\n",
        ),
        (None, 0, False, "Not running: its driver on"),
        (None, 100, True, "is suspended or stuck"),
        ("elsewhere", 0, False, "Running: 6/8 trials"),
        ("elsewhere", 100, False, "Not running: its driver on elsewhere was last seen 0:01:4"),
    ],
)
def test_a_driver_is_running_only_while_it_lives(tmp_path, printed, host, age_s, is_locked, words):
    folder = Folder(folder_with(tmp_path / "run", SWEEP, lambda c, r: {"ms": c["n"] + r / 100}))
    taken = time.time() - age_s
    trial = running.RunningTrial("key", "n=2", 3, "a GPU 1", taken - 7, None, "")
    snapshot = running.Snapshot(6, 8, 70, True, [trial], taken=taken)
    running.write(folder, replace(snapshot, host=host or snapshot.host))
    with (folder if is_locked else Folder(tmp_path / "other")).locked():
        shown = printed("show", folder.path)
        comment = printed("show", folder.path, "--format", "markdown")
    assert words in shown
    assert "\nProvisional: " in shown
    assert shown.endswith("Provisional verdicts: 1 slower.\n")
    assert comment.startswith("**These results are provisional")


def test_no_time_is_left_after_the_last_trial():
    assert tally(running.Snapshot(17, 18, 51, False)) == "17/18 trials, about 0:00:51 left"
    assert tally(running.Snapshot(18, 18, 51, False)) == "18/18 trials"


@pytest.mark.parametrize(("values", "name"), [([1, 2], "n=1"), ([1], "sweep")])
def test_progress_names_only_the_axes_that_tell_configs_apart(tmp_path, capsys, values, name):
    plan = job_of(command_sweep(tmp_path, "echo {n} {size}", grid(n=values, size=[64]))).plan
    Progress(plan).running("block", "here", Activity(TrialSpec(next(iter(plan.configs)), 0), "warming up"))
    assert capsys.readouterr().err == f"{name}: warming up\n"


def test_a_start_that_was_killed_at_once_leaves_a_usable_folder(tmp_path):
    Folder(tmp_path).running.write_text("{")
    assert running.driver_of(Folder(tmp_path)) == running.DriverStatus(False, None)
    assert Folder(tmp_path).earlier() is None


def test_watching_a_finished_run_shows_it_and_bad_input_is_refused(printed, tmp_path):
    assert printed("show", KV, "--watch") == printed("show", KV)
    assert "not a run folder" in printed("show", tmp_path, "--watch", status=2)
    assert "--format" in printed("show", KV, "--watch", "--format", "csv", status=2)


def test_the_logs_of_a_folder_of_format_1(printed):
    heading, *_, last = printed("logs", KV, "method=none", "batch_size=128").splitlines()
    assert heading.startswith("==> repeat 0: oom (torch.OutOfMemoryError")
    assert last.startswith("torch.OutOfMemoryError: CUDA out of memory")
    assert "leaves 7 configs; name one" in printed("logs", KV, "method=none", status=2)
    assert "the nearest is 'knorm'" in printed("logs", KV, "method=knrom", status=2)


def test_each_repeat_has_its_log_and_a_config_without_one_says_why(tmp_path, printed):
    def outcome(config, repeat):
        return {"ms": 1, "log": f"\x1b[1mline {repeat}" * bool(repeat)} if config["n"] == 1 else None

    folder = finished(tmp_path / "run", SWEEP, outcome)[0].path
    first, second, body, *_ = printed("logs", folder, "n=1").splitlines()
    assert (first.endswith("is empty <=="), second[:16], body) == (True, "==> repeat 1: ok", "\x1b[1mline 1")
    assert printed("logs", folder, "n=1", "--repeat", "2").splitlines()[1:] == ["\x1b[1mline 2"]
    assert "has no repeat 3; it has 0, 1, 2" in printed("logs", folder, "n=1", "--repeat", "3", status=2)
    assert "no trial of it has run. It is pending" in printed("logs", folder, "n=2", status=2)
    assert "Not running, and not finished" in printed("show", folder)
    for file in (folder / "logs").iterdir():
        file.unlink()
        file.symlink_to(__file__)
    assert printed("logs", folder, "n=1", status=1).count("is not in the run folder <==\n") == 3


def test_cases_share_their_log(tmp_path, printed):
    swept(tmp_path, sweep_of(["old", "new"]), lambda impl, repeat: {"a": 1, "b": 2}, repeats=2)
    logs = printed("logs", tmp_path, "impl=new")
    assert logs == printed("logs", tmp_path, "impl=new", "case__name=b")
    assert (logs.count("==> repeat"), "server" in logs) == (2, False)


def test_a_load_points_to_the_log_that_has_its_servers_start(tmp_path, printed):
    folder = folder_with(tmp_path / "run", SWEEP, lambda c, r: {"ms": 1}, repeats=1)
    entries = list(map(json.loads, Folder(folder).journal.read_text().splitlines()))
    for number, entry in enumerate(entries):
        entry["trial"]["columns"] = {"trial__process": "shared"} | Folder(folder).keep(str(number), b"x", {})
    Folder(folder).journal.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert "server" not in printed("logs", folder, "n=1")
    assert "its server's start is in logs/0.log" in printed("logs", folder, "n=2")


@given(st.integers(0, 14), st.integers(supervise.LATEST - 35, supervise.LATEST))
def test_a_running_log_shows_no_part_of_a_secret_at_either_end(written, between):
    output = supervise.Log()
    output.add(b"hunter2-hunter" + b"." * between + b"hunter2-hunter"[:written])
    latest = output.latest(Secrets([("A_TOKEN", "hunter2-hunter")]))
    assert set(latest) <= set(b".*")
    assert latest.count(b".") == min(between, supervise.LATEST - written)


@pytest.mark.parametrize(
    ("is_private", "idle_s", "said"),
    [(False, 20, ["Waiting for 1 CPU core"]), (True, 20, []), (True, 130, ["Ray has not started a "])],
)
def test_a_private_ray_is_given_time_to_start(is_private, idle_s, said):
    notices, core = [], Resources(0, 1)
    cluster = ClusterState(lambda: Capacity(Counter([Node(0, 2)])), notices.append, is_private=is_private)
    cluster.reserve([core])
    cluster.assign(Block("block", core, []))
    cluster.explain_wait(idle_s)
    assert [notice[:22] for notice in notices] == said
