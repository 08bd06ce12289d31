"""What a resume pools, runs again and refuses. Real trials on a slot fill the folder, with no Ray."""

import os
import sys
import textwrap
import time
from collections import Counter
from contextlib import closing

import pytest

from benchmarks.simulated_sweeps import planner_of
from orchestrator import BadInput
from orchestrator.cli.run import load_sweep
from orchestrator.driver.session import open_session
from orchestrator.plan import code
from orchestrator.plan.options import Options
from orchestrator.slot.events import Finished
from tests.kit import Bench, job_of, sweep_of, write_sweep


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, "w") as file:
            file.write(textwrap.dedent(text))


def start(text, between=lambda: None, **options):
    """Run what the folder lacks. Return the configs' labels in each block."""
    write({"s.yaml": text})
    sweep, options = load_sweep("s.yaml"), {"repeats": 3} | options
    session = open_session(sweep, Options.checked(out="run", **options))
    with session.folder.locked(), closing(Bench(sweep, **options)) as bench:
        writer, resumed = session.open()
        for reason, trials in resumed.reruns.items():
            writer.exclude(trials, reason)
        plan, blocks = writer.state.plan, []
        planner = planner_of(writer.state)
        while block := planner.next_block(lambda _: 1, lambda _: True):
            for event in bench.run([spec.key for spec in block.specs], block.specs[0].repeat):
                if isinstance(event, Finished):
                    writer.add(event.trial)
            planner.release(block)
            blocks.append(sorted(plan.label(plan.configs[spec.key]) for spec in block.specs))
            between()
        writer.close()
    return blocks


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("cpus: 1", "cpus: 2", "cpus 1 → 2"),
        ("", "ranks: 8", "ranks not given → 8"),
        ("gpus: 1", "gpus: 4", "gpus 1 → 4"),
        ("", "accelerator: H100", "accelerator not given → H100"),
        ("", "metrics: {ms: '(.)'}", "the pattern of ms"),
    ],
)
def test_other_hardware_is_refused_by_name(before, after, change):
    start(f"command: 'true'\n{before}", repeats=1)
    with pytest.raises(BadInput, match=f"changed since this folder's trials ran: {change}"):
        start(f"command: 'true'\n{after}", repeats=2)


def test_a_servers_gpus_are_its_configs_hardware():
    def recipe(gpus):
        write({"s.yaml": f"server: {{command: 'serve {{trial__port}}', gpus: {gpus}}}\nload: {{rate: 1}}"})
        return job_of(load_sweep("s.yaml")).recipe.configs

    assert [facts["gpus"] for gpus in (1, 4) for facts in recipe(gpus).values()] == ["1", "4"]


@pytest.mark.parametrize(
    ("line", "edited", "named"),
    [
        ("true cfg.json", "cfg.json", "cfg.json"),
        ("true --config=cfg.json", "cfg.json", "cfg.json"),
        ("CONFIG=cfg.json true", "cfg.json", "cfg.json"),
        ("true 'my data.txt'", "my data.txt", "my data.txt"),
        ("sh -c 'cat cfg.json'", "cfg.json", "cfg.json"),
        ("sh go.sh", "cfg.json", "cfg.json"),
        ("true data", "data/deep/a.bin", "data"),
        ("true data", "data/new.bin", "data"),
        ("true read.py", "cfg.json", "cfg.json"),
        ("PYTHONPATH=lib true read.py", "lib/model.py", "model.py"),
    ],
)
def test_an_edited_input_is_refused_by_name(line, edited, named):
    write(dict.fromkeys(["cfg.json", "my data.txt", "data/deep/a.bin", "lib/model.py"], "1"))
    write({"go.sh": "cat cfg.json", "read.py": "import model\nopen('cfg.json')"})
    start(f"command: {line!r}".replace("\\'", "''"), repeats=1)
    os.utime(edited if os.path.exists(edited) else ".")
    assert start(f"command: {line!r}".replace("\\'", "''"), repeats=1) == []
    write({edited: "2"})
    with pytest.raises(BadInput, match=f"trials ran: .* {named}\\. "):
        start(f"command: {line!r}".replace("\\'", "''"))


def test_an_edited_input_is_refused_even_if_every_config_is_new():
    write({"cfg.json": "1"})
    start("command: true {k} cfg.json\ngrid: {k: a}", repeats=1)
    write({"cfg.json": "2"})
    with pytest.raises(BadInput, match=r"cfg\.json"):
        start("command: true {k} cfg.json\ngrid: {k: b}")


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("script", ["date +%N > out.txt", "grep -q built out.txt || echo built > out.txt"])
def test_a_file_that_the_trials_write_is_no_input(script, exists):
    write({"go.sh": script} | ({"out.txt": "old"} if exists else {}))
    time.sleep(0.02)  # a file's time has the grain of the kernel's tick
    start("command: sh go.sh")
    assert len(start("command: sh go.sh", repeats=4)) == 1


def test_a_cache_that_each_config_fills_once_is_no_input():
    write({"cache/old": "", "go.sh": 'test -e "$1/$2" || echo > "$1/$2"'})
    text = "command: sh go.sh cache {k}\ngrid: {k: [a, b]}"
    start(text)
    assert len(start(text, repeats=4)) == 2


def test_an_edit_while_the_sweep_runs_is_not_taken_for_the_trials():
    write({"cfg.json": "1"})
    start("command: cat cfg.json", between=lambda: write({"cfg.json": "2"}) or time.sleep(0.02))
    with pytest.raises(BadInput, match=r"cfg\.json"):
        start("command: cat cfg.json", repeats=4)


FILES = "command: cat {f}\ngrid: {f: [a.txt, b.txt, c.txt]}\nbaseline: {f: a.txt}"


def test_a_file_that_an_axis_names_reruns_its_own_config_beside_its_baseline():
    write(dict.fromkeys(["a.txt", "b.txt", "c.txt"], "1"))
    start(FILES)
    write({"b.txt": "2"})
    assert start(FILES) == [["f=a.txt", "f=b.txt"]] * 3
    assert start(FILES) == []
    write({"a.txt": "2"})
    assert Counter(map(tuple, start(FILES))) == {("f=a.txt", "f=b.txt", "f=c.txt"): 3}


def test_a_variant_with_a_new_file_runs_beside_its_baseline():
    write(dict.fromkeys(["a.txt", "b.txt", "c.txt", "d.txt"], "1"))
    start(FILES)
    assert start(FILES.replace("c.txt", "c.txt, d.txt")) == [["f=a.txt", "f=d.txt"]] * 3


def test_a_functions_axis_may_name_a_file_or_a_module():
    write(
        {"work.py": "def work(what: str): return {}", "a.txt": "1", "fast.py": "import deep", "deep.py": ""}
    )
    text = "task: work.py:work\ngrid: {what: [a.txt, fast, other]}"
    start(text, repeats=1)
    write({"a.txt": "2"})
    assert start(text, repeats=1) == [["what=a.txt"]]
    write({"deep.py": "N = 2"})
    assert start(text, repeats=1) == [["what=fast"]]
    del sys.modules["work"]


def test_the_grid_and_the_question_rerun_nothing():
    write({"a.sh": "", "b.sh": ""})
    start("command: sh {script}\ngrid: {script: a.sh}", repeats=1)
    text = "command: sh {script}\ngrid: {script: [a.sh, b.sh]}\nrequire: wall_s<9\neach: []"
    assert start(text, repeats=1) == [["script=b.sh"]]


def test_allow_changes_mixes_and_the_plan_says_so():
    start("command: 'true'\ncpus: 1", repeats=1)
    assert len(start("command: 'true'\ncpus: 2", repeats=2, allow_changes=True)) == 1
    session = open_session(load_sweep("s.yaml"), Options.checked(out="run"))
    assert session.plan.mixed == ["cpus 1 → 2"]


def test_a_huge_file_is_never_read_and_an_edit_to_it_is_noticed(tmp_path):
    huge = tmp_path / "weights.bin"
    with huge.open("wb") as file:
        file.truncate(2**40)  # reading it would pass the tests' time limit
    os.utime(huge, (1, 1))
    before = code.path_digest(huge)
    with huge.open("r+b") as file:
        file.seek(2**39)
        file.write(b"x")
    assert code.path_digest(huge) != before


SWEEP = """
    import json
    CONFIG, TABLE = dict(scale=1), {{}}
    def register(f):
        TABLE[f.__name__] = f
    def tune(value):
        CONFIG["scale"] = value
    def work(n: int):
        return {{"x": CONFIG["scale"] * n * len(TABLE)}}
    {more}
    def cost(row):
        return {{"usd": {cost}}}
    sizes = [1, {size}]
    configs = grid(n=sizes)
    for extra in [{size}]:
        configs += grid(n=extra + 1)
    sweep = Sweep(work, configs, derive=cost, minimize="x", require="x<{size}")
    def main():
        print(sweep.run(repeats={size}).rows())
"""


def code_of(folder, more="", cost=1, size=2):
    body = textwrap.dedent(SWEEP).format(more=more, cost=cost, size=size)
    try:
        return job_of(load_sweep(str(write_sweep(folder, body, "edited")))).recipe.code
    finally:
        del sys.modules["edited"]


@pytest.mark.parametrize(
    "statement",
    [
        "tune(100)",
        "done = tune(100)",
        "def build():\n    tune(100)\n    return []\nsizes = build()",
        "alias = CONFIG\nalias['scale'] = 100",
        "@register\ndef variant(): return 100",
        "globals()['CONFIG'] = {'scale': 100}",
        "for table in [CONFIG]:\n    table['scale'] = 100",
        "def apply(to):\n    to['scale'] = 100\napply(CONFIG)",
        "class Sub(dict):\n    CONFIG['scale'] = 100",
        "json.encoder.LIMIT = 100",
        "import operator\n_ = operator.setitem(CONFIG, 'scale', 100)",
    ],
)
def test_a_statement_that_changes_what_the_task_reads_is_its_code(tmp_path, statement):
    assert code_of(tmp_path, statement) != code_of(tmp_path, statement.replace("100", "200"))


def test_statements_for_the_grid_and_the_question_are_not(tmp_path):
    assert code_of(tmp_path) == code_of(tmp_path, "UNUSED = [3]\ndef unused(): ...", cost=2, size=3)


def test_a_module_on_the_path_is_the_tasks_code(tmp_path, monkeypatch):
    write({"lib/far_away.py": "import further", "lib/further.py": "N = 1", "home/empty": ""})
    monkeypatch.syspath_prepend(tmp_path / "lib")
    body = "def work():\n    import far_away\nsweep = Sweep(work, grid())"

    def facts():
        return job_of(load_sweep(str(write_sweep(tmp_path / "home", body, "on_path")))).recipe.code

    before = facts()
    write({"lib/further.py": "N = 2"})
    assert [name for name, fact in facts().items() if fact != before[name]] == [
        "the task's code in further.py"
    ]
    del sys.modules["on_path"]


@pytest.mark.parametrize(
    "loader",
    [
        "importlib.import_module('plug.quick')",
        "importlib.import_module('.quick', __package__)",
        "importlib.import_module('plug.' + ('quick' if importlib else 'idle'))",
        "for name in ['quick']:\n    importlib.import_module(f'{__package__}.{name}')",
        "for name in ['plug.quick']:\n    __import__(name)",
        "ENGINES = {'quick': 'plug.quick:Engine'}",
    ],
)
def test_a_module_that_is_imported_by_its_name_is_the_tasks_code(tmp_path, loader):
    write({"plug/__init__.py": "", "plug/loader.py": f"import importlib\n{loader}", "plug/quick.py": ""})
    write({"plug/unused.py": "", "results.py": ""})
    body = "def work():\n    import plug.loader\n    open('results.json')\nsweep = Sweep(work, grid())"
    facts = job_of(sweep_of(tmp_path, body)).recipe.code
    files = {name.rpartition(" in ")[2] for name in facts if " in " in name}
    assert files == {"plug/__init__.py", "plug/loader.py", "plug/quick.py"}


def test_an_installed_task_counts_with_its_package_and_without_the_libraries_beside_it(tmp_path, monkeypatch):
    work = "import its_library\nfrom installed_task import helper\ndef work(n: int): return {'ms': n}"
    write({"site/installed_task/__init__.py": work, "site/installed_task/helper.py": ""})
    write({"site/its_library.py": "", "site/its_library-1.0.dist-info/METADATA": ""})
    monkeypatch.syspath_prepend(tmp_path / "site")
    sweep = sweep_of(tmp_path, "from installed_task import work\nsweep = Sweep(work, grid(n=[1]))")
    facts = job_of(sweep).settings.task.source.code
    files = {name.rpartition(" in ")[2] for name in facts if " in " in name}
    assert files == {"installed_task/__init__.py", "installed_task/helper.py"}


def test_code_too_deep_to_print_has_a_digest(tmp_path):
    (file := tmp_path / "generated.py").write_text("y = " + " + ".join(["x"] * 900))
    before = code.path_digest(file)
    file.write_text("y = " + " + ".join(["x"] * 901))
    assert before and code.path_digest(file) != before


def test_a_library_or_a_large_package_on_the_path_is_not_parsed(tmp_path, monkeypatch):
    write({"site/some_library.py": "", "site/some_library-1.0.dist-info/METADATA": ""})
    write({f"src/large_package/m{number}.py": "" for number in range(code.LARGEST_PACKAGE + 1)})
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "src")
    monkeypatch.setattr(code, "parse", None)
    [package] = code.closure(["some_library", "large_package.m0"], [], is_anywhere=True)
    before = code.module_digest(package)
    write({"src/large_package/m7.py": "N = 2"})
    assert package.name == "large_package" and code.module_digest(package) != before
