import json
import subprocess
import sys
from contextlib import closing

import pytest

from orchestrator.cli.run import load_sweep
from orchestrator.driver.job import expand
from orchestrator.errors import BadInput
from orchestrator.plan.options import Options
from orchestrator.store import schema
from tests.environments.kit import Repo, finished, values
from tests.kit import Bench, job_of

BENCH = "import json, lib\nprint(json.dumps({'value': lib.VALUE}))\n"
COMMAND = f"command: {sys.executable} bench.py\nminimize: value\n"
TASK = """
    import lib
    from orchestrator import Sweep, grid

    def read(scale: int = 1) -> dict:
        return {"value": lib.VALUE * scale}

    sweep = Sweep(read, grid(scale=[1]), minimize="value")
"""


def two_commits(repo, lib="lib.py"):
    first = repo.commit("One", {lib: "VALUE = 1", "bench.py": BENCH, "s.yaml": COMMAND})
    return first, repo.commit("Two", {lib: "VALUE = 2"})


def plan_of(file="s.yaml", **options):
    return expand(load_sweep(file), Options.checked(**options), "test")


def digest_of(file, **options):
    return job_of(load_sweep(file), **options).recipe.code


def test_every_plan_records_where_it_started(repo):
    two_commits(repo)
    assert (plan_of().commit, plan_of().is_dirty) == (repo.git("rev-parse", "HEAD"), False)
    repo.write({"lib.py": "VALUE = 3"})
    assert plan_of().is_dirty


def test_names_are_resolved_so_a_branch_that_moved_is_a_new_config(repo):
    first, second = two_commits(repo)
    before = plan_of(git="HEAD~1,main")
    assert [(value, one.subject) for value, one in before.revisions.items()] == [
        (first, "One"),
        (second, "Two"),
    ]
    assert {before.configs[key]["git__commit"] for key in before.baselines.values()} == {first}
    assert schema.load(type(before), json.loads(schema.dump(before))) == before
    third = repo.commit("Three", {"lib.py": "VALUE = 3"})
    after = plan_of(git="HEAD~1,main")
    assert [after.configs[key]["git__commit"] for key in after.configs.keys() - before.configs.keys()] == [
        third
    ]
    assert list(plan_of(git=f"{first}..").revisions) == [first, second, third]


def test_a_command_runs_each_revision_and_the_working_tree_and_touches_nothing(repo):
    two_commits(repo)
    repo.write({"lib.py": "from new import VALUE", "new.py": "VALUE = 3"})
    repo.git("add", "lib.py")
    before = repo.contents()
    assert values("s.yaml", git="HEAD~1,HEAD,.") == [1, 2, 3]
    assert repo.contents() == before


def test_the_working_tree_is_the_same_config_until_it_is_edited(repo):
    two_commits(repo)
    before = plan_of(git="HEAD,.").configs
    repo.write({"runs/s/run.json": "{}", "runs/s/logs/one.log": "text"})
    assert plan_of(git="HEAD,.").configs == before
    (repo.path / "lib.py").unlink()
    assert plan_of(git="HEAD,.").configs != before


def test_a_task_is_the_working_trees_and_its_imports_are_the_revisions(repo, monkeypatch):
    two_commits(repo, "src/lib/__init__.py")
    repo.commit("Bench", {"bench/task_one.py": TASK.replace("* scale", "* 1000")})
    repo.write({"src/lib/__init__.py": "VALUE = 9", "bench/task_one.py": TASK})
    monkeypatch.syspath_prepend(repo.path / "src")
    monkeypatch.setenv("PYTHONPATH", str(repo.path / "src"))
    assert values("bench/task_one.py", git="HEAD~2,HEAD") == [1, 2]


def test_an_editable_installs_own_finder_does_not_win(repo, tmp_path):
    repo.commit("None", {"bench.py": BENCH})
    two_commits(repo, "python/lib/__init__.py")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.path / ".venv"], check=True)
    (site,) = (repo.path / ".venv").glob("lib/*/site-packages")
    (site / "finder.py").write_text(
        "import sys, importlib.util as u\n"
        "class Finder:\n"
        "    def find_spec(name, path=None, target=None):\n"
        f"        file = {str(repo.path / 'python/lib/__init__.py')!r}\n"
        "        return u.spec_from_file_location(name, file) if name == 'lib' else None\n"
        "sys.meta_path.insert(0, Finder)\n"
    )
    (site / "editable.pth").write_text("import finder\n")
    repo.write(
        {"s.yaml": f"command: {repo.path}/.venv/bin/python bench.py", "python/lib/__init__.py": "VALUE = 9"}
    )
    missing, *found = values("s.yaml", git="HEAD~2..HEAD")
    assert found == [1, 2]
    assert "this revision has no module 'lib'" in missing


def test_the_benchmark_follows_the_revision_unless_it_is_fixed_or_untracked(repo):
    two_commits(repo)
    tenfold = BENCH.replace("lib.VALUE", "10 * lib.VALUE")
    repo.write({"bench.py": tenfold, "new.py": tenfold, "new.yaml": COMMAND.replace("bench.py", "new.py")})
    assert values("s.yaml", git="HEAD~1,HEAD") == [1, 2]
    assert values("s.yaml", git="HEAD~1,HEAD", fixed="bench.py") == [10, 20]
    assert values("new.yaml", git="HEAD~1,HEAD") == [10, 20]


def test_only_what_is_held_fixed_counts_as_the_tasks_code(repo):
    two_commits(repo)
    repo.write({"task_two.py": TASK})
    ways = [
        ("s.yaml", {}),
        ("task_two.py", {}),
        ("s.yaml", {"fixed": "bench.py"}),
        ("s.yaml", {"build": "true"}),
    ]
    before = [digest_of(file, git="HEAD~1,HEAD", **more) for file, more in ways]
    repo.commit("Three", {"lib.py": "VALUE = 33", "bench.py": BENCH + "pass"})
    del sys.modules["lib"], sys.modules["task_two"]
    after = [digest_of(file, git="HEAD~1,HEAD", **more) for file, more in ways]
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False, True]
    assert before[0] != before[3]


def test_each_commit_is_built_once_and_a_failure_is_a_row_with_its_output(repo, tmp_path):
    good = repo.commit("Good", {"source": """echo '{"value": 1}'"""})
    bad = repo.commit("Bad", {"source": "broken"})
    build = f"git rev-parse --short=12 HEAD >> {tmp_path}/builds; echo compiling; grep value source > program"
    repo.write({"s.yaml": "command: sh program\nminimize: value", "program": """echo '{"value": 9}'"""})
    with closing(Bench(load_sweep("s.yaml"), git="HEAD~1,HEAD", build=build)) as bench:
        built, failed = bench.run()
        list(bench.run(repeat=1))
    assert built.trial.metrics["value"] == 1
    assert failed.trial.error == f"building {bad} failed with status 1: compiling"
    assert failed.log.startswith(b"compiling\n")
    finished("s.yaml", git="HEAD~1,HEAD", build=build)  # a new start tries the failed one again
    assert (tmp_path / "builds").read_text().split() == [good, bad, bad]


def test_a_revision_that_lacks_the_script_is_a_row(repo):
    repo.commit("Empty", {"lib.py": ""})
    two_commits(repo)
    missing, found = values("s.yaml", git="HEAD~2,HEAD")
    assert "there is no file bench.py" in missing
    assert found == 2


def test_submodules_are_at_each_revisions_commit(repo, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit("One", {"__init__.py": "VALUE = 1"})
    repo.git("submodule", "add", str(inner.path), "lib")
    repo.commit("One", {"bench.py": BENCH, "s.yaml": COMMAND})
    inner.commit("Two", {"__init__.py": "VALUE = 2"})
    repo.git("submodule", "update", "--remote")
    repo.git("commit", "-am", "Two")
    assert values("s.yaml", git="HEAD~1,HEAD") == [1, 2]


@pytest.mark.parametrize("flags", ["-I", "-u -X dev -BE"])
def test_a_python_that_would_import_the_installed_code_is_refused(repo, flags):
    two_commits(repo)
    repo.write({"s.yaml": f"command: python3 {flags} bench.py", "t.yaml": "command: python3 -u bench.py -I"})
    assert digest_of("s.yaml") and digest_of("t.yaml", git="HEAD")
    with pytest.raises(BadInput, match="ignores PYTHONPATH"):
        digest_of("s.yaml", git="HEAD")


def test_ranks_run_the_revision(repo):
    two_commits(repo)
    repo.write({"s.yaml": COMMAND + "ranks: 2"})
    with closing(Bench(load_sweep("s.yaml"), git="HEAD~1,HEAD")) as bench:
        bench.reserved = type(bench.reserved)(0, 1, ranks=2, layout=(2,))
        assert [event.trial.metrics["value"] for event in bench.run()] == [1, 2]


def test_a_server_is_the_revisions_and_its_client_is_not(repo):
    for value in (1, 2):
        repo.commit("Serve", {"value.json": f'{{"value": {value}}}', "client.py": "raise SystemExit(1)"})
    client = "import sys, urllib.request as r\nprint(r.urlopen(sys.argv[1]).read().decode())"
    sweep = f"""
        server:
          command: {sys.executable} -m http.server --bind 127.0.0.1 {{trial__port}}
          ready: /value.json
        command: {sys.executable} client.py http://127.0.0.1:{{trial__port}}/value.json
        minimize: value
        git: [HEAD~1, HEAD]
    """
    repo.write({"client.py": client, "s.yaml": sweep})
    assert values("s.yaml", **load_sweep("s.yaml").origin.limits) == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"git": "HEAD,nope"}, "has no commit 'nope'"),
        ({"git": "--output=x,HEAD"}, "has no commit '--output=x'"),
        ({"git": "main,HEAD"}, "are the same commit"),
        ({"git": "HEAD,"}, "takes names such as"),
        ({"git": "HEAD..HEAD~1"}, "is not an ancestor"),
        ({"git": "HEAD~1...HEAD"}, "two dots"),
        ({"build": "make"}, "add --git"),
        ({"git": "HEAD", "build": "pip install -e ."}, "into your own environment"),
        ({"git": "HEAD", "fixed": "nope"}, "no such file"),
        ({"git": "HEAD", "fixed": ".."}, "a part of the repository"),
    ],
)
def test_bad_input(repo, options, message):
    two_commits(repo)
    with pytest.raises(BadInput, match=message):
        digest_of("s.yaml", **options)
