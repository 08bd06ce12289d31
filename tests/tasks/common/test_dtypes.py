"""Both spellings of a dtype in every study, and what a GPU without bf16 gets."""

import runpy
import sys

import pytest
import torch

from orchestrator import Unsupported, measure
from orchestrator.driver.job import expand
from orchestrator.plan.options import Options
from tasks.cinn.environment import OWN_PYTHON
from tasks.common.precision import torch_dtype
from tasks.encoder import encoder
from tasks.kv import kv
from tasks.offload.study import offload
from tests.kit import ROOT

SHORT, LONG = ["bf16", "fp16", "fp32"], ["bfloat16", "float16", "float32"]


@pytest.mark.parametrize(
    ("study", "axis", "stored"),
    [
        ("kv", "dtype", LONG),
        ("encoder", "dtype", SHORT),
        ("offload", "dtype", SHORT),
        ("cinn", "precision", SHORT),
    ],
)
def test_both_spellings_are_one_config(monkeypatch, study, axis, stored):
    monkeypatch.setenv(OWN_PYTHON, sys.executable)
    sweep = runpy.run_path(str(ROOT / "sweeps" / f"{study}.py"))["sweep"]

    def configs(spellings):
        plan = expand(sweep, Options.checked(quick=True, overrides={axis: spellings}), study)
        return {key: config[axis] for key, config in plan.configs.items()}

    assert configs(SHORT) == configs(LONG) == configs(SHORT + LONG)
    assert set(configs(SHORT).values()) == set(stored)


@pytest.mark.parametrize(
    ("device", "capability", "expected"),
    [("cpu", None, torch.float32), ("cuda", (7, 5), torch.float16), ("cuda", (8, 0), torch.bfloat16)],
)
def test_auto_is_a_type_that_the_device_has(monkeypatch, device, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert torch_dtype("auto", device) is expected


@pytest.mark.parametrize("task", [kv, encoder, offload])
def test_no_study_times_emulated_bf16_on_a_t4(monkeypatch, task):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    monkeypatch.setattr(measure, "device", lambda: "cuda")
    with pytest.raises(Unsupported, match="needs an Ampere"):
        task(dtype="bf16")
