"""The shipped server sweeps, and the real servers of llama.cpp and transformers."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from orchestrator import Load, Server, Sweep, grid, load
from orchestrator.cli.run import load_sweep
from orchestrator.driver.session import open_session
from orchestrator.model.status import Status
from orchestrator.plan.options import Options
from orchestrator.subjects.served.control import probe
from orchestrator.subjects.served.target import local_url
from orchestrator.trial.own import free_port
from tests.kit import ROOT, eventually, on_a_slot, raysweep
from tests.serving.kit import made_up_trace

EXAMPLES = ROOT / "examples" / "serving"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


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


@pytest.mark.slow  # needs llama.cpp, and starts Ray
def test_llamas_prompt_cache_makes_a_conversation_faster(llama, tmp_path):
    flags = (f"model={llama.model}", "--repeats", 4, "--out", tmp_path)
    done = raysweep("run", EXAMPLES / "llama-conversation.yaml", *flags)
    assert done.returncode == 0, done
    off, on = sorted(load(tmp_path).rows(), key=lambda row: row["cache"], reverse=True)
    assert (on["verdict"], on["failed_requests"], off["cached_share"]) == ("faster", 0, 0)
    assert on["cached_share"] > 0.6


@pytest.fixture
def transformers_url(tmp_path):
    """`transformers serve`, in a release that counts tokens. Its environment borrows this one's torch."""
    uv, python, log = Path(sys.executable).with_name("uv"), tmp_path / "env/bin/python", tmp_path / "log"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", python, "transformers==5.27.1", "openai"], check=True)
    (next(tmp_path.glob("env/lib/*/site-packages")) / "torch.pth").write_text(sysconfig.get_path("purelib"))
    with free_port() as port, log.open("w") as output:
        command = [
            python.with_name("transformers"),
            "serve",
            SMOL,
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
        ]
        command += ["--device", "cpu", "--dtype", "float32"]
        env = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        with subprocess.Popen(command, stdout=output, stderr=output, env=env) as process:
            try:
                eventually(
                    lambda: process.poll() is not None or probe(local_url(port), "/health") == 200, 300
                )
                assert process.poll() is None, log.read_text()
                yield local_url(port)
            finally:
                process.kill()


@pytest.mark.slow  # needs an environment of its own
def test_transformers_serve_holds_a_conversation_by_its_url(transformers_url):
    keys = {"concurrency": 1, "turns": 2, "requests": 2, "input_tokens": 48, "output_tokens": 4}
    talk, server = (
        Load(model=SMOL, body={"ignore_eos": "{eos}"}, **keys),
        Server(url=transformers_url + "/v1"),
    )
    refused, trial = (event.trial for event in on_a_slot(Sweep(talk, grid(eos=[True, None]), server=server)))
    assert "give the load body: {ignore_eos: null}" in refused.error
    assert (trial.status, trial.metrics.get("failed_requests")) == (Status.OK, 0), trial.error
    assert trial.metrics["mean_input_tokens"] > 55 and trial.metrics["itl_p50_ms"] > 0
