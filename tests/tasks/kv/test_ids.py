"""The example's stored run still belongs to the study."""

from orchestrator import load
from orchestrator.driver.job import expand
from orchestrator.plan.options import Options
from sweeps.kv import sweep
from tests.kit import FROZEN, ROOT, job_of


def planned(sweep, **overrides):
    return expand(sweep, Options.checked(overrides=overrides), "kv").configs


def test_the_example_keeps_its_ids():
    stored = {row["config__id"] for row in load(ROOT / "examples" / "kv-h100").rows()}
    assert planned(sweep).keys() == stored


def test_a_released_run_keeps_its_ids():
    assert {row["config__id"] for row in load(FROZEN["kv"]).rows()} <= planned(sweep, passes=[1]).keys()


def test_a_resume_would_notice_a_change_to_either_engine_or_to_their_kernels():
    facts = job_of(sweep).recipe.code
    for file in (ROOT / "tasks" / "kv" / "engines").glob("*.py"):
        assert f"the task's code in {file.relative_to(ROOT)}" in facts
