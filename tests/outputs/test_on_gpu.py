"""Outputs that lie on a GPU, and the studies' honest configs."""

import os
from contextlib import closing
from dataclasses import replace

import pytest

from orchestrator import grid
from orchestrator.cli.run import load_sweep
from orchestrator.slot import gpus
from orchestrator.store.results import result_rows
from tests.kit import ROOT, Bench, sweep_of

pytestmark = pytest.mark.skipif(not gpus.visible_ids(), reason="needs a GPU")

BODY = """
    import LIBRARY

    def work(way: str):
        import numpy as np
        a, b = (np.random.randn(*shape).astype("float32") for shape in ((1_000_000, 16), (16, 4)))
        if way == "wrong_row":
            a[777_777] = a[5]
        if "LIBRARY" == "torch":
            dtype = torch.float32 if way == "fp32" else torch.bfloat16
            a, b = (torch.from_numpy(x).to("cuda", dtype) for x in (a, b))
        elif "LIBRARY" == "jax":
            a, b = (jax.numpy.asarray(x, "float32" if way == "fp32" else "bfloat16") for x in (a, b))
        else:
            a, b = (cupy.asarray(x, "float32" if way == "fp32" else "float16") for x in (a, b))
        y = a @ b
        measure.output({"y": y, "turned": y.T})
        kind = "numpy" if "LIBRARY" == "cupy" else "LIBRARY"
        measure.output(y[:9], "own", check=lambda p, q: kind in str(type(p)) and abs(p - q).max() < 0.5)
        return {"ms": 1}

    sweep = Sweep(work, grid(way=["half", "fp32", "wrong_row"]), baseline={"way": "fp32"}, minimize="ms")
"""


def rows_of(sweep):
    with closing(Bench(sweep, gpus.visible_ids()[0], 4, repeats=1, keep_contaminated=True)) as bench:
        list(bench.run())
    rows = result_rows(bench.state)
    for row in rows:
        names = [*bench.plan.varying, "status", "error", "logits_max_error", "max_error", "output__note"]
        print({name: row[name] for name in names if row.get(name) is not None})
    return rows


@pytest.mark.parametrize("library", ["torch", "jax", "cupy"])
def test_half_precision_passes_and_a_wrong_row_fails(library, tmp_path, monkeypatch):
    pytest.importorskip(library)
    monkeypatch.setitem(os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    half, _, wrong = rows_of(sweep_of(tmp_path, BODY.replace("LIBRARY", library)))
    assert (half["status"], half["output__checked"]) == ("ok", 1)
    assert wrong["status"] == "wrong" and "output['y'][777777, " in wrong["error"]


ENCODER = grid(model=["random:modernbert-base"], seconds=[0.1])
OFFLOAD = grid(profile=[False], dtype=["fp16", "bf16", "fp32"]) * (
    grid(workload=["linear"], method=["resident", "chunked", "stream"])
    + grid(workload=["mlp"], method=["resident", "pool"], pool_tensors=[4], seq_len=[512])
)
STUDIES = {
    "graphs": (
        "encoder",
        {"mode": "eager"},
        ENCODER * grid(mode=["eager", "cuda_graph"], batch_size=[1, 128]),
    ),
    "compile": ("encoder", {"mode": "eager"}, ENCODER * grid(mode=["eager", "compile"])),
    "precisions": ("encoder", {"dtype": "fp32"}, ENCODER * grid(dtype=["fp32", "tf32", "fp16", "bf16"])),
    "offload": ("offload", {"method": "resident"}, OFFLOAD),
}


@pytest.mark.parametrize("case", STUDIES)
def test_a_studys_honest_configs_stay_ok(case):
    study, baseline, configs = STUDIES[case]
    sweep = replace(load_sweep(str(ROOT / "sweeps" / f"{study}.py")), grid=configs, baseline=baseline)
    for row in rows_of(sweep):
        assert row["status"] == "ok"
        assert row["config__id"] == row["config__baseline"] or row["output__checked"] == 1
