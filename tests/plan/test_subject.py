"""Python, YAML and `raysweep cmd` are three ways to write one sweep."""

import shlex
from dataclasses import replace

import pytest

from orchestrator import BadInput, Load, Server, Sweep, grid, task
from orchestrator.cli import cmd, run
from orchestrator.driver.job import compile_sweep
from orchestrator.model import placeholders
from orchestrator.plan.definition import Origin
from orchestrator.subjects.command.result_file import Results
from orchestrator.subjects.command.subject import Command
from tests.kit import job_of, words_of

SERVE = "serve --port {trial__port} -np {slots}"


def same(job):
    """A job without what differs between any two starts."""
    return replace(job, plan=replace(job.plan, name="", seed=0))


def from_python(sweep, **options):
    sweep.origin = Origin()
    return same(job_of(sweep, **options))


def from_yaml(text, *arguments):
    with open("s.yaml", "w") as file:
        file.write(text)
    sweep, given = run.read(["s.yaml", *arguments])
    return same(compile_sweep(sweep, run.options_of(sweep, given)))


def from_flags(line):
    sweep, given = cmd.read(shlex.split(line))
    return same(compile_sweep(sweep, run.options_of(sweep, given)))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bench.py").write_text("print(1)")
    (tmp_path / "cfg.json").write_text("{}")


@pytest.mark.parametrize(
    ("sweep", "text", "line"),
    [
        (
            Sweep(
                Command("python bench.py {n} {how} cfg.json", metrics={"ms": r"(\d+)"}, cpus="n"),
                grid(n=[1, 2], how=["a", "b"]),
                baseline={"how": "a"},
                minimize="ms",
                each=["n"],
                require="ms<5",
                costs={"wall_s": "lower"},
                units={"ms": "ms"},
            ),
            "command: python bench.py {n} {how} cfg.json\nmetrics: {ms: '(\\d+)'}\ncpus: n\n"
            "grid: {n: [1, 2], how: [a, b]}\nbaseline: {how: a}\nminimize: ms\neach: n\nrequire: ms<5\n"
            "costs: {wall_s: lower}\nunits: {ms: ms}",
            "'python bench.py {n} {how} cfg.json' n=1,2 how=a,b --metric 'ms=(\\d+)' --cpus n "
            "--baseline how=a --minimize ms --each n --require 'ms<5' --costs wall_s=lower --units ms=ms",
        ),
        (
            Sweep(Command("bench", results=Results("stdout"), ranks="{w}"), grid(w=[1, 2]), each=[]),
            "command: bench\nresults: stdout\nranks: {w}\ngrid: {w: [1, 2]}\neach: []",
            "bench w=1,2 --results stdout --ranks w --each ''",
        ),
        (
            Sweep(
                Command("client {trial__port} {users}"),
                grid(slots=[1, 4], n=[1, 2], users=[8]),
                server=Server(SERVE, gpus="n", ready="up", reset="/flush"),
            ),
            f"server: {{command: '{SERVE}', gpus: n, ready: up, reset: /flush}}\n"
            "command: client {trial__port} {users}\ngrid: {slots: [1, 4], n: [1, 2], users: 8}",
            f"'client {{trial__port}} {{users}}' slots=1,4 n=1,2 users=8 --server '{SERVE}' --gpus n "
            "--ready up --reset /flush",
        ),
    ],
    ids=["command", "results", "server"],
)
def test_all_three_give_equal_jobs(sweep, text, line):
    job = from_python(sweep)
    assert job == from_yaml(text) == from_flags(line)
    assert job != from_flags(line.replace("1,2", "1,3"))


def test_a_server_takes_its_gpus_from_an_axis_and_loses_the_option_of_one_that_a_config_lacks():
    configs = grid(n=[1], rate=[2]) + grid(n=[2], slots=[4], rate=[2])
    job = from_python(Sweep(Load(rate="{rate}"), configs, server=Server(SERVE, gpus="n")))
    text = f"server: {{command: '{SERVE}', gpus: n}}\nload: {{rate: {{rate}}}}\n"
    assert job == from_yaml(text + "grid: [{n: 1, rate: 2}, {n: 2, slots: 4, rate: 2}]")
    assert [need.resources.gpus for need in job.needs.values()] == [1, 2]
    template = job.subject.setup.subject.function.template
    lines = [template.arguments(job.call(*item).setup.arguments)[3:] for item in job.plan.configs.items()]
    assert lines == [[], ["-np", "4"]]


@pytest.mark.parametrize(
    ("rates", "metric"), [(["search"], "capacity_per_s"), ([2, 4], "output_tokens_per_s")]
)
def test_a_load_ranks_by_what_its_rate_asks_for(rates, metric):
    plan = from_python(Sweep(Load(rate="{rate}"), grid(slots=1, rate=rates), server=Server(SERVE))).plan
    assert (plan.question.objective.metric, plan.is_load) == (metric, True)
    assert plan.load_axis == ("rate" if len(rates) > 1 else None)


def test_searches_beside_fixed_rates_must_name_their_metric():
    with pytest.raises(BadInput, match="only the loads that search"):
        from_python(Sweep(Load(rate="{rate}"), grid(slots=1, rate=["search", 2]), server=Server(SERVE)))


def kernel(impl: str, size: int, block: int = 0): ...


@pytest.mark.parametrize("options", [{}, {"sample": 3}])
def test_a_baseline_need_not_have_its_variants_axes(options):
    configs = (grid(impl=["torch"]) + grid(impl=["triton"], block=[32, 64, 128])) * grid(size=[1, 2])
    plan = job_of(Sweep(kernel, configs, baseline={"impl": "torch"}, minimize="ms"), **options).plan
    for key, config in plan.configs.items():
        assert plan.configs[plan.baselines[key]] == {"impl": "torch", "size": config["size"], "block": 0}


def test_a_baseline_that_names_an_axis_is_still_matched_on_it():
    configs = grid(impl=["torch"], size=1) + grid(impl=["torch", "triton"], size=1, block=[32])
    plan = job_of(Sweep(kernel, configs, baseline={"impl": "torch"}, minimize="ms")).plan
    assert [plan.configs[base]["block"] for base in plan.baselines.values()] == [0, 32, 32]


@pytest.mark.parametrize("ranks", ["world", lambda config: 2 * config["world"]])
def test_the_plan_names_the_axis_of_the_ranks(ranks):
    work = task(ranks=ranks)(lambda size, world: {})
    assert job_of(Sweep(work, grid(size=[1, 2], world=[1, 2]))).plan.rank_axis == "world"


@pytest.mark.parametrize(("each", "message"), [(["sise"], "the nearest is 'size'"), (3, "a list of axes")])
def test_each_names_axes(each, message):
    with pytest.raises(BadInput, match=message):
        job_of(Sweep(kernel, grid(impl="a", size=1), minimize="ms", each=each))


def test_one_placeholder_means_the_same_in_a_command_a_load_and_a_requirement():
    text = "{v}{{v}}${v}{a.b}"
    assert placeholders.fill(text, {"v": "1"}) == "1{v}${v}{a.b}"
    assert words_of(from_flags(f"\"run '{text}'\" v=1")) == [["run", "1{v}${v}{a.b}"]]
    assert Load(rate=1, model=text).filled({"v": "1"}).model == "1{v}${v}{a.b}"
    job = from_flags("run v=1.10 --with 'numpy=={v}'")
    assert [need.environment.packages for need in job.needs.values()] == [("numpy==1.10",)]
