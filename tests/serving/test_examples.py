"""The shipped server sweeps, and llama.cpp's real server."""

import subprocess

import pytest
import yaml

from orchestrator.cli.run import load_sweep
from orchestrator.driver.session import open_session
from orchestrator.model.status import Status
from orchestrator.plan.options import Options
from tests.kit import ROOT, on_a_slot
from tests.serving.kit import made_up_trace

EXAMPLES = ROOT / "examples" / "serving"


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.name)
def test_each_example_is_a_valid_sweep_with_a_baseline(file, tmp_path):
    axes = {"trace": [str(made_up_trace(tmp_path, 3000))]} if "trace" in file.name else {}
    plan = open_session(load_sweep(str(file)), Options.checked(out=tmp_path / "run", overrides=axes)).plan
    assert plan.pairs and plan.setup_axes
    assert "python" not in yaml.safe_load(file.read_text())["server"]["command"]  # ./run's has no server


@pytest.mark.slow  # needs llama.cpp
def test_the_converted_model_answers(llama):
    command = [llama.bin / "llama-simple", "-m", llama.model, "-n", "4", "The capital of France is"]
    assert "Paris" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow  # needs llama.cpp
def test_the_llama_example_runs_and_a_missing_model_is_named(llama):
    axes = {"model": [str(llama.model), "none.gguf"], "slots": [4], "users": [4]}
    good, bad = (event.trial for event in on_a_slot(load_sweep(str(EXAMPLES / "llama.yaml")), overrides=axes))
    assert (good.status, good.metrics["failed_requests"]) == (Status.OK, 0), good.error
    assert good.metrics["mean_output_tokens"] == 4
    assert good.metrics["mean_input_tokens"] == pytest.approx(48, abs=3)
    assert bad.status is Status.ERROR and "none.gguf" in bad.error
