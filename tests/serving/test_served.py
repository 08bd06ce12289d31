"""A sweep with a server: how it is written, planned and concluded."""

import random
import sys
import textwrap
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulated_sweeps import planner_of
from orchestrator import BadInput, Load, Server, Sweep, grid
from orchestrator.cli.run import load_sweep
from orchestrator.driver.job import expand
from orchestrator.driver.session import open_session
from orchestrator.model.capacity import Capacity, Node, reserve
from orchestrator.model.config import grouped
from orchestrator.model.needs import Resources
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.slot.server import cause
from tests.kit import ROOT, raysweep, trial_of

SCRIPTED = f"{sys.executable} {ROOT}/tests/serving/scripted_server.py --port {{trial__port}}"
DESIGN = """
server:
  command: llama-server -m model.gguf --port {trial__port} -np {slots}
  ready: /health
load: {api: chat, concurrency: "{users}", input_tokens: 128, output_tokens: 64, requests: 200}
grid: {slots: [1, 4], users: [1, 4, 16]}
baseline: {slots: 1}
require: ttft_p95_ms<500
"""


def session(folder, text, **options):
    (folder / "serve.yaml").write_text(textwrap.dedent(text))
    return open_session(
        load_sweep(str(folder / "serve.yaml")), Options.checked(out=folder / "run", **options)
    )


def plan_of(baseline, slots=(1, 4), users=(1, 4, 16), **options):
    server = Server("serve --port {trial__port} -np {slots}")
    sweep = Sweep(
        Load(concurrency="{users}"), grid(slots=slots, users=users), server=server, baseline=baseline
    )
    return expand(sweep, Options.checked(**options), "serve")


def blocks_of(plan, slots=1, seed=0, done=()):
    state = RunState(plan)
    for key, repeat in done:
        state.add(trial_of(plan, key, repeat, output_tokens_per_s=1.0))
    planner = planner_of(state, random.Random(seed))
    return list(iter(lambda: planner.next_block(lambda _: slots, lambda _: True), None))


def test_yaml_and_python_give_the_same_plan(tmp_path):
    written, typed = session(tmp_path, DESIGN).plan, plan_of({"slots": 1})
    assert (written.configs, written.baselines) == (typed.configs, typed.baselines)
    assert (written.setup_axes, written.question.objective.metric) == (["slots"], "output_tokens_per_s")
    assert session(tmp_path, DESIGN.replace('"{users}"', "{users}")).plan.configs == written.configs


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("--port {trial__port} ", "", r"line 2: the server's command needs \{trial__port\}"),
        ("ready:", "redy:", "line 4: .*ready"),
        ("ready: /health", "ready: http://localhost:{trial__port}/health", "takes only the path"),
        ("ready: /health", "timeout: soon", "timeout must be a number of seconds, not 'soon'"),
        ("ready: /health", "reset: flush {slots}", "reset may name only"),
        ("ready: /health", "gpus: 2\ngpus: 2", "gpus is given under server too"),
        ("requests:", "request:", "line 5: .*requests"),
        ("users: [1, 4, 16]", "users: [1, 400]", "cannot keep 400 users busy"),
        (", users: [1, 4, 16]", "", "'users' has no default"),
        ("input_tokens: 128", "prompts: none.txt", "none.txt"),
        ("baseline:", "command: curl\nbaseline:", "either command or load"),
        (DESIGN[: DESIGN.index("load:")], "", "a load needs a server"),
    ],
)
def test_a_bad_file_is_refused_before_anything_starts(tmp_path, old, new, message):
    with pytest.raises(BadInput, match=message):
        session(tmp_path, DESIGN.replace(old, new))


def test_a_change_to_the_server_the_load_or_its_limits_is_a_change_of_code(tmp_path):
    edits = [
        ("", ""),
        ("model.gguf", "other.gguf"),
        ("output_tokens: 64", "output_tokens: 65"),
        ("<500", "<400"),
    ]
    assert len({session(tmp_path, DESIGN.replace(*edit)).job.recipe.code_id for edit in edits}) == 4


def test_the_hardware_is_the_servers_and_the_client_gets_a_core_if_there_is_one(tmp_path):
    needs = session(tmp_path, DESIGN + "gpus: {slots}\ncpus: 4").job.needs
    demands = {need.resources for need in needs.values()}
    assert demands == {Resources(1, 4, client_cpus=1), Resources(4, 4, client_cpus=1)}
    for cores, held in ((8, (5, 1)), (4, (4, 0))):
        reserved = reserve(demands, Capacity(Counter({Node(4, cores): 1})), None)
        assert {(one.cpus, one.client_cpus) for one in reserved.values()} == {held}


@given(
    st.sampled_from([None, {"slots": 1}, {"users": 1}, {"slots": 1, "users": 1}]),
    st.integers(1, 20),
    st.sampled_from([{"repeats": 3}, {}, {"best": True}]),
    st.integers(0, 99),
)
def test_a_repeat_starts_each_server_once(baseline, slots, options, seed):
    plan = plan_of(baseline, **options)
    blocks = blocks_of(plan, slots, seed)
    assert len({spec for block in blocks for spec in block.specs}) == sum(len(b.specs) for b in blocks) == 18
    for block in blocks:
        servers = [(plan.setup_of(spec.key), spec.repeat) for spec in block.specs]
        assert servers == [server for same in grouped(servers, lambda s: s).values() for server in same]
        assert set(Counter(servers).values()) == {3}


def test_servers_run_side_by_side_and_loads_in_every_order():
    assert len(blocks_of(plan_of(None, repeats=1), slots=2)) == 2
    assert len(blocks_of(plan_of({"slots": 1}, repeats=3), slots=6)) == 6
    plan = plan_of(None, slots=[1], repeats=60)
    assert len({tuple(spec.key for spec in block.specs) for block in blocks_of(plan)}) == 6


def test_only_the_loads_that_are_missing_run_again():
    plan = plan_of({"slots": 1}, repeats=1)
    *done, missing = plan.configs
    [block] = blocks_of(plan, done=[(key, 0) for key in done])
    assert [spec.key for spec in block.specs] == [missing]


def test_the_cause_is_the_first_exception_and_not_a_complaint_that_was_survived():
    log = b"warning: a read failed\n\x1b[31m(EngineCore) ValueError: bad dtype\x1b[0m\nshutting down\n"
    assert cause.cause(log) == "(EngineCore) ValueError: bad dtype … shutting down"
    assert cause.out_of_memory(log) is None


def test_debug_runs_the_client_against_its_server(tmp_path):
    (tmp_path / "s.yaml").write_text(
        f"server: {{command: '{SCRIPTED}'}}\nload: {{concurrency: 1, requests: 2}}"
    )
    done = raysweep("run", tmp_path / "s.yaml", "--debug")
    assert (done.returncode, "failed_requests = 0" in done.stdout) == (0, True), done.stderr


@pytest.mark.slow  # starts Ray
def test_a_sweep_gives_each_load_a_verdict_and_resumes(tmp_path):
    load = Load(concurrency="{users}", requests=8, input_tokens=16, output_tokens=4)
    server = Server(SCRIPTED + " --ttft-ms 200 --slots {slots}")
    sweep = Sweep(load, grid(slots=[1, 4], users=[2, 4]), server=server, baseline={"slots": 1})
    sweep.run(out=tmp_path, repeats=3, overrides={"users": [4]})
    run = sweep.run(out=tmp_path, repeats=3)
    rows = {(row["slots"], row["users"]): row for row in run.rows()}
    assert [rows[4, users]["verdict"] for users in (2, 4)] == ["faster", "faster"]
    assert 1 < rows[4, 2]["speedup"] < rows[4, 4]["speedup"]
    assert rows[1, 2]["server__start_s"] > 0 and run.trials.num_rows == 12
