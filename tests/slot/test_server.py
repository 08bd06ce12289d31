"""A server's life on a slot, with real servers and clients, and without Ray."""

import json
import sys
import textwrap
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from orchestrator.cli.run import load_sweep
from orchestrator.driver.session import open_session
from orchestrator.model.needs import Resources
from orchestrator.model.status import Status
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.slot import topology
from orchestrator.slot.events import Finished
from orchestrator.slot.server import process as server_module
from tests.kit import ROOT, Bench, eventually, is_running, job_of, sweep_of

SCRIPTED = f"{sys.executable} {ROOT}/tests/serving/scripted_server.py --port {{trial__port}}"
# It leaves a daemon behind, and does what `mode` says. GET /die and GET /sicken act at once.
SERVER = """
import http.server, json, os, subprocess, sys, time
port, mode = int(sys.argv[1]), sys.argv[2]
open("starts", "a").write(mode + "\\n")
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
if mode == "broken":
    sys.exit(print("loading\\nValueError: no such quantisation\\nRuntimeError: see above") or 3)
if mode == "large":
    sys.exit(print("cudaMalloc failed: out of memory\\nexiting") or 1)
if mode == "stuck":
    time.sleep(print("compiling") or 600)
if mode == "stubborn":
    __import__("signal").signal(15, lambda *_: None)
time.sleep(0.3 * (mode == "slow"))
state = {"pid": os.getpid(), "daemon": daemon.pid, "cores": sorted(os.sched_getaffinity(0)), "resets": 0}
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/die":
            print("fatal: it fell over")
            os._exit(7)
        state["sick"] = state.get("sick") or self.path == "/sicken"
        self.send_response({"/health": 500 if state["sick"] else 200, "/wrong": 404}.get(self.path, 200))
        self.end_headers()
        self.wfile.write(json.dumps(state).encode())
    def do_POST(self):
        state["resets"] += 1
        if self.path == "/refuses":
            state["success"] = False
        if self.path == "/busy" and state["resets"] < 3:
            return self.send_error(400)
        self.do_GET()
    def log_message(self, *arguments):
        pass
listening = http.server.HTTPServer(("127.0.0.1", port), Handler)
print("\\x1b[32mnow\\x1b[0m listening")
listening.serve_forever()
"""
CLIENT = """
import json, urllib.request
def client(path: str, trial__port: int):
    try:
        state = json.load(urllib.request.urlopen(f"http://127.0.0.1:{trial__port}/{path}"))
    except OSError:  # it waits for a server that is gone, but not for as long as pytest waits for a test
        time.sleep(60)
        Path(__file__).with_name("gave up").touch()
    return state | {"cores": str(state["cores"]), "client_cores": str(sorted(os.sched_getaffinity(0)))}
"""


def served(folder, modes, paths=("a", "b"), **keys):
    (folder / "server.py").write_text(SERVER)
    server = f"Server('{sys.executable} server.py {{trial__port}} {{mode}}', **{keys})"
    return sweep_of(
        folder, f"{CLIENT}sweep = Sweep(client, grid(mode={modes}, path={paths}), server={server})"
    )


def finished(sweep, reserved=None, repeats=1):
    with closing(Bench(sweep)) as bench:
        bench.reserved = reserved or bench.reserved
        events = [event for repeat in range(repeats) for event in bench.run(repeat=repeat)]
    return [event for event in events if isinstance(event, Finished)]


def trials(*arguments, **options):
    return [event.trial for event in finished(*arguments, **options)]


def yaml_sweep(folder, text):
    (folder / "sweep.yaml").write_text(textwrap.dedent(text))
    return load_sweep(str(folder / "sweep.yaml"))


def test_each_repeat_has_a_fresh_server_that_its_loads_share(tmp_path):
    found = trials(served(tmp_path, ["plain", "slow"], reset="/reset"), repeats=2)
    assert {trial.status for trial in found} == {Status.OK}
    servers = Counter(
        (t.config["mode"], t.repeat, t.metrics["pid"], t.columns["trial__process"]) for t in found
    )
    assert list(servers.values()) == [2, 2, 2, 2]
    assert len({server[2] for server in servers}) == len({server[3] for server in servers}) == 4
    slow = [t for t in found if t.config["mode"] == "slow"]
    assert all(t.columns["server__start_s"] > 0.3 for t in slow)
    assert slow[0].slot_s >= slow[0].columns["trial__wall_s"] + slow[0].columns["server__start_s"]
    assert not any(is_running(trial.metrics[name]) for trial in found for name in ("pid", "daemon"))


def test_a_server_that_ignores_sigterm_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "TERMINATE_S", 0.1)
    first, second = trials(served(tmp_path, ["stubborn", "plain"], ["a"]))
    assert second.status is Status.OK and not is_running(first.metrics["pid"])


def test_a_line_in_the_log_can_say_that_it_is_ready(tmp_path):
    first, second = finished(served(tmp_path, ["slow"], ready="now listening", reset="/reset"))
    assert (first.trial.status, first.trial.columns["server__start_s"] > 0.3) == (Status.OK, True)
    assert b"listening" in first.log and b"listening" not in second.log


def test_a_server_that_does_not_start_fails_all_its_loads_at_once(tmp_path):
    found = trials(served(tmp_path, ["broken", "large", "stuck", "plain"], timeout=2))
    outcomes = {(trial.config["mode"], trial.status, trial.error) for trial in found}
    exited = "the server exited with status {} before it was ready: {}".format
    assert outcomes == {
        ("broken", Status.ERROR, exited(3, "ValueError: no such quantisation … RuntimeError: see above")),
        ("large", Status.OOM, exited(1, "cudaMalloc failed: out of memory")),
        ("stuck", Status.TIMEOUT, "the server was not ready after 2 s (/health gave no answer): compiling"),
        ("plain", Status.OK, None),
    }
    assert len(found) == 8 and (tmp_path / "starts").read_text().split() == [
        "broken",
        "large",
        "stuck",
        "plain",
        "plain",
    ]


def test_a_server_that_is_starting_can_be_heard(tmp_path):
    with closing(Bench(served(tmp_path, ["stuck"], ["a"]))) as bench, ThreadPoolExecutor() as thread:
        thread.submit(list, bench.run())
        try:
            eventually(lambda: (now := bench.slot.activity()) and now.log.endswith(b"log]\ncompiling\n"))
            assert bench.slot.activity().said.startswith("starting its server")
        finally:
            bench.slot.stop.set()


def test_a_wrong_path_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "WRONG_PATH_S", 0.2)
    [trial] = trials(served(tmp_path, ["plain"], ["a"], ready="/wrong"))
    assert trial.error == "the server answers /wrong with 404; is that its path?"


def test_a_server_that_dies_fails_that_load_and_restarts_for_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "RECOVER_S", 0.2)
    before, died, between, sick, after = trials(
        served(tmp_path, ["plain"], ["a", "die", "b", "sicken", "c"], reset="/reset")
    )
    assert not (tmp_path / "gave up").exists()  # the waiting client was ended
    assert died.error == "the server exited with status 7 under this load: fatal: it fell over"
    assert sick.error == "the server no longer answered /health after this load"
    assert len({trial.metrics["pid"] for trial in (before, between, after)}) == 3


@pytest.mark.parametrize("reset", ["/reset", f"{sys.executable} reset.py {{trial__port}}"])
def test_a_reset_runs_between_loads(tmp_path, reset):
    post = "import sys, urllib.request as r; r.urlopen(f'http://127.0.0.1:{sys.argv[1]}/reset', b'')"
    (tmp_path / "reset.py").write_text(post)
    found = trials(served(tmp_path, ["plain"], ["a", "b", "c"], reset=reset))
    assert [trial.metrics["resets"] for trial in found] == [0, 1, 2]


def test_a_load_does_not_run_after_a_reset_that_failed(tmp_path):
    _, second = trials(served(tmp_path, ["plain"], reset="/wrong"))
    assert second.error == "the server's reset, /wrong, failed: it answered 404"


@pytest.mark.parametrize("reset", ["/refuses", "echo '{\"success\": false}'"])
def test_a_reset_that_says_it_failed_has_failed(tmp_path, reset):
    _, second = trials(served(tmp_path, ["plain"], reset=reset))
    assert second.error.endswith('failed: it answered "success": false')


def test_a_server_that_is_too_busy_for_a_reset_is_waited_for(tmp_path):
    _, second = trials(served(tmp_path, ["plain"], reset="/busy"))
    assert (second.status, second.metrics["resets"]) == (Status.OK, 3)


@pytest.mark.parametrize(
    ("reset", "cold", "starts"), [(None, False, 12), ("/reset", False, 4), ("/reset", True, 12)]
)
def test_a_dry_run_counts_the_starts(tmp_path, reset, cold, starts):
    sweep = served(tmp_path, ["plain", "slow"], ["a", "b", "c"], reset=reset)
    session = open_session(sweep, Options.checked(repeats=2, cold=cold, out=tmp_path / "out"))
    assert session.preview()[1][0].startswith(f"{starts} server starts for 12 loads")


def test_paired_servers_take_their_loads_in_one_order(tmp_path):
    sweep = served(tmp_path, ["plain", "slow"], list("abcdef"))
    sweep.baseline, sweep.minimize = {"mode": "plain"}, "pid"
    job = job_of(sweep, repeats=5)
    job.strategy.start(state := RunState(job.plan))
    planner, orders = job.planner(state), defaultdict(list)
    while block := planner.next_block(lambda _: 1, lambda _: True):
        for spec in block.specs:
            config = job.plan.configs[spec.key]
            orders[spec.repeat, config["mode"]].append(config["path"])
    assert all(orders[repeat, "plain"] == orders[repeat, "slow"] != [] for repeat in range(5))
    assert len(set(map(tuple, orders.values()))) > 1


@pytest.mark.skipif(len(topology.usable_cores()) < 2, reason="needs two cores")
def test_the_client_has_cores_of_its_own_where_there_are_enough(tmp_path):
    sweep = served(tmp_path, ["plain"], ["a"])
    [apart] = trials(sweep, Resources(0, 2, client_cpus=1))
    [shared] = trials(sweep, Resources(0, 1))
    ours, theirs = json.loads(apart.metrics["client_cores"]), json.loads(apart.metrics["cores"])
    assert len(ours) == len(theirs) == 1 and ours != theirs
    assert apart.columns["server__cores"] == str(theirs[0])
    assert "shared its server's" not in "; ".join(apart.warnings)
    assert "shared its server's" in "; ".join(shared.warnings)


def test_a_command_can_be_the_client(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    (tmp_path / "get.py").write_text(
        "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
    )
    text = f"""
        server:
          command: API_KEY=hush-hush-hush {sys.executable} server.py {{trial__port}} {{mode}}
        command: {sys.executable} get.py http://127.0.0.1:{{trial__port}}/{{path}}
        grid: {{mode: [plain], path: [a, b]}}
    """
    first, second = trials(yaml_sweep(tmp_path, text))
    assert first.metrics["pid"] != second.metrics["pid"]  # it has no reset


@pytest.mark.parametrize(("reset", "servers"), [("null", 2), ("/reset", 1)])
def test_loads_with_the_same_prompts_never_meet_a_warm_cache(tmp_path, reset, servers):
    text = f"""
        server:
          command: {SCRIPTED}
          reset: {reset}
        load: {{concurrency: {{users}}, requests: 4, input_tokens: 16, output_tokens: 2}}
        grid: {{users: [1, 2]}}
        baseline: {{users: 1}}
    """
    found = trials(yaml_sweep(tmp_path, text))
    assert [trial.metrics["failed_requests"] for trial in found] == [0, 0]
    assert len({trial.columns["trial__process"] for trial in found}) == servers
