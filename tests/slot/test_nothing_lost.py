"""What a trial writes, records and holds, in real processes."""

import gzip
import io
import os
import uuid
import zipfile
from pathlib import Path

import pytest

from orchestrator.cli.run import load_sweep
from orchestrator.model.secrets import is_secret_variable
from orchestrator.slot.code_copy import CodeCopy
from tests.kit import on_a_slot, sweep_of, write_sweep


@pytest.mark.parametrize("fork", [True, False])
def test_a_trial_ends_as_a_program_does(tmp_path, fork):
    body = f"""
        import atexit, gzip, tempfile, threading, zipfile
        KEEP = []
        @task(fork={fork})
        def work(n: int):
            KEEP.append(open(measure.artifact("open.csv"), "w"))
            KEEP[-1].write("1,0.5")
            KEEP.append(gzip.open(measure.artifact("open.gz"), "wt"))
            KEEP[-1].write("packed")
            KEEP.append(zipfile.ZipFile(measure.artifact("open.zip"), "w"))
            KEEP[-1].writestr("inner", "zipped")
            atexit.register(measure.artifact("at_exit").write_text, "handler")
            threading.Timer(0.2, measure.artifact("late").write_text, ["thread"]).start()
            KEEP.append(tempfile.TemporaryDirectory(prefix="left", dir={str(tmp_path)!r}))
            KEEP.append(tempfile.NamedTemporaryFile(prefix="left", dir={str(tmp_path)!r}))
            return {{}}
        sweep = Sweep(work, grid(n=1))
    """
    [finished] = on_a_slot(sweep_of(tmp_path, body))
    files = finished.artifacts
    assert (files["open.csv"], files["at_exit"], files["late"]) == (b"1,0.5", b"handler", b"thread")
    assert gzip.decompress(files["open.gz"]) == b"packed"
    assert zipfile.ZipFile(io.BytesIO(files["open.zip"])).read("inner") == b"zipped"
    assert not list(tmp_path.glob("left*"))
    assert finished.trial.columns["trial__exit_code"] == 0


def test_what_the_import_made_serves_every_trial(tmp_path):
    body = """
        import tempfile
        FOLDER = tempfile.TemporaryDirectory()
        LOG = open(Path(__file__).with_name(f"{os.getpid()}.log"), "w")
        LOG.write("head ")
        def work(n: int):
            LOG.write(f"{n} ")
            return {"there": os.path.isdir(FOLDER.name), "log": LOG.name}
        sweep = Sweep(work, grid(n=[1, 2]))
    """
    first, second = (event.trial.metrics for event in on_a_slot(sweep_of(tmp_path, body)))
    assert first["there"] and second["there"]
    assert Path(second["log"]).read_text() == "head 1 2 "


def test_an_exit_handler_from_the_import_runs_in_each_trial(tmp_path):
    body = """
        import atexit
        SEEN = []
        atexit.register(lambda: SEEN and measure.artifact("seen").write_text(str(SEEN)))
        def work(n: int):
            SEEN.append(n)
            return {}
        sweep = Sweep(work, grid(n=[1, 2]))
    """
    assert [event.artifacts["seen"] for event in on_a_slot(sweep_of(tmp_path, body))] == [b"[1]", b"[2]"]


def test_a_thread_that_never_ends_costs_a_warning_and_no_result(tmp_path):
    body = """
        import threading
        def work(n: int):
            threading.Thread(target=time.sleep, args=(600,)).start()
            return {"x": n}
        sweep = Sweep(work, grid(n=1))
    """
    [finished] = on_a_slot(sweep_of(tmp_path, body))
    assert (finished.trial.status, finished.trial.metrics) == ("ok", {"x": 1})
    assert "did not finish after the task returned" in "; ".join(finished.trial.warnings)
    assert b"the task's threads" in finished.log


def test_shared_memory_is_removed_after_a_result_and_after_a_crash(tmp_path):
    name = uuid.uuid4().hex
    body = f"""
        from multiprocessing.shared_memory import SharedMemory
        def work(n: int):
            SharedMemory({name!r}, create=True, size=100)
            if n == 2:
                os._exit(3)
            return {{}}
        sweep = Sweep(work, grid(n=[1, 2, 3]))
    """
    assert [event.trial.status for event in on_a_slot(sweep_of(tmp_path, body))] == ["ok", "crashed", "ok"]
    assert not Path("/dev/shm", name).exists()


@pytest.mark.parametrize("name", ["with-dash", "with.dot"])
def test_live_workers_count_and_record_whatever_the_files_name(tmp_path, name):
    body = """
        import multiprocessing
        def hold(ready, index):
            held = b"1" * 2**27
            measure.record("loss", index)
            measure.artifact(f"worker{index}").write_text("here")
            ready.set()
            time.sleep(600)
        def work(start: str):
            context = multiprocessing.get_context(start)
            for index in range(2):
                ready = context.Event()
                context.Process(target=hold, args=(ready, index), daemon=True).start()
                ready.wait()
            return {}
        sweep = Sweep(work, grid(start=["fork", "spawn"]))
    """
    forked, spawned = on_a_slot(load_sweep(str(write_sweep(tmp_path, body, name))), timeout=30)
    for finished in (forked, spawned):
        assert finished.trial.samples == [{"name": "loss", "clock": None, "values": [0.0, 1.0]}]
        assert set(finished.artifacts) == {"worker0", "worker1"}
        assert 0.25 < finished.trial.columns["host__memory_peak_gb"] < 0.35


def test_outputs_beside_the_code_survive_an_edit(tmp_path):
    (tmp_path / "plot.py").write_text("")
    body = f"""
        def work(n: int):
            Path({str(tmp_path)!r}, "plot.py").write_text("# edited")
            here = Path(__file__).parent
            (here / f"out{{n}}").mkdir()
            (here / f"out{{n}}" / "weights").write_text(str(n))
            if n > 1:
                with open(here / "all.txt", "a") as file:
                    file.write(str(n))
            return {{}}
        sweep = Sweep(work, grid(n=[1, 2, 3]))
    """
    on_a_slot(sweep_of(tmp_path, body))
    assert [(tmp_path / f"out{n}" / "weights").read_text() for n in (1, 2, 3)] == ["1", "2", "3"]
    assert (tmp_path / "all.txt").read_text() == "23"
    assert (tmp_path / "plot.py").read_text() == "# edited"


def test_an_output_that_has_no_home_is_named_once(tmp_path):
    copy = CodeCopy(tmp_path / "copy", {"bench.py": b""}, None)
    (tmp_path / "copy" / "out.txt").write_text("1")
    assert (copy.bring_home(), copy.bring_home()) == (["out.txt"], [])


def test_which_names_are_secret():
    secret = "HF_TOKEN API_KEYS AUTHORIZATION DB_PASSWORD2 GITHUB_TOKENS SECRETSTRING apikey TOKENIZER_KEY"
    assert all(map(is_secret_variable, secret.split()))
    assert not any(map(is_secret_variable, ["TOKENIZER", "GIT_AUTHOR_NAME", "SSH_AUTH_SOCK", "HOME"]))


def test_a_secret_in_an_artifacts_name_is_masked_and_loses_no_file(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "API_KEYS", "first-secret")
    monkeypatch.setitem(os.environ, "AUTHORIZATION", "other-secret")
    body = """
        def work(n: int):
            for name in ("API_KEYS", "AUTHORIZATION"):
                measure.artifact(os.environ[name]).write_text(name)
            return {}
        sweep = Sweep(work, grid(n=1))
    """
    [finished] = on_a_slot(sweep_of(tmp_path, body))
    assert finished.artifacts == {"*" * 12: b"API_KEYS", "*" * 12 + "~": b"AUTHORIZATION"}
