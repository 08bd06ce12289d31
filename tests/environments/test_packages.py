import sys

import pytest

from orchestrator.cli.run import load_sweep
from orchestrator.driver.guards.places import changed
from orchestrator.environments import cache
from orchestrator.errors import BadInput
from orchestrator.plan.subject import requirement
from tests.environments.kit import finished, values, wheel
from tests.kit import write_sweep

BENCH = "import json, gadget, yaml\nprint(json.dumps({'seen': 'v' + gadget.VERSION}))\n"


def of_yaml(repo, text):
    repo.write({"bench.py": BENCH, "s.yaml": f"command: {sys.executable} bench.py{text}"})
    return [event.trial for event in finished("s.yaml", **load_sweep("s.yaml").origin.limits)]


@pytest.mark.parametrize("argument", ["", " {version}"])
def test_a_command_gets_each_version_in_front_of_its_own_packages(repo, wheels, argument):
    versions = "1.1, 1.10, 7" if not argument else "1.10, 7"
    *_, good, bad = of_yaml(repo, f"{argument}\nwith: gadget=={{version}}\ngrid:\n  version: [{versions}]")
    assert (good.metrics["seen"], good.columns["trial__packages"]) == ("v1.10", "gadget==1.10")
    assert bad.error.startswith("installing gadget==7 failed")


def test_a_task_declares_packages_and_preloads_by_config(tmp_path, wheels):
    body = """
        @task(packages="gadget=={version}", preload=lambda c: ["gadget"] if c["version"] == "1.1" else [])
        def read(version: str):
            was_loaded = "gadget" in sys.modules
            import gadget
            return {"value": f"{gadget.VERSION} {was_loaded}"}
        sweep = Sweep(read, grid(version=["1.1", "1.10"]))
    """
    assert values(str(write_sweep(tmp_path, body))) == ["1.1 True", "1.10 False"]


def test_a_task_need_not_take_the_version(tmp_path, wheels):
    body = """
        def read():
            import gadget
            return {"value": "v" + gadget.VERSION}
        sweep = Sweep(read, grid())
    """
    options = {"packages": "gadget=={v}", "overrides": {"v": ["1.1", "1.10"]}}
    assert values(str(write_sweep(tmp_path, body)), **options) == ["v1.1", "v1.10"]


def test_a_requirement_that_resolves_differently_is_noticed(repo, wheels):
    (before,) = of_yaml(repo, "\nwith: gadget")
    wheel(wheels, "2.0")
    (cached,) = of_yaml(repo, "\nwith: gadget")
    cache.clear()
    (after,) = of_yaml(repo, "\nwith: gadget")
    assert before.environment == cached.environment == after.environment
    assert not changed(before.versions, cached.versions)
    assert "gadget 1.10 → 2.0" in changed(before.versions, after.versions)


@pytest.mark.parametrize(
    ("template", "value", "message"),
    [
        ("gadget=={w}", "1", "unknown axis"),
        ("gadget=={v}", 1.1, "as text"),
        ("{v}", "--index-url=x", "is not a requirement"),
    ],
)
def test_bad_requirements(template, value, message):
    with pytest.raises(BadInput, match=message):
        requirement(template, {"v": value})
