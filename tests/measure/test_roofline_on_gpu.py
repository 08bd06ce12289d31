"""The peaks of a real GPU, which nothing else may be using. With -s, the figures are printed."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import closing

import pytest

from orchestrator.model.roofline import Peaks
from orchestrator.slot.peaks import PeakMeter
from tests.kit import ROOT, Bench, sweep_of

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")

BODY = """
    import torch

    def work(way: str):
        torch.set_float32_matmul_precision("high")
        a, b = torch.randn(2, 4096, 4096, device="cuda")
        c, d = a.bfloat16(), b.bfloat16()
        large, small = torch.ones(2**28, device="cuda"), torch.ones(2**22, device="cuda")
        flops, results = 2 * 4096**3, {}
        cases = {
            "bf16": (lambda: c @ d, dict(flops=flops, bytes=3 * c.nbytes)),
            "tf32": (lambda: a @ b, dict(flops=flops)),
            "large": (large.neg_, dict(bytes=2 * large.nbytes)),
            "cached": (small.neg_, dict(bytes=2 * small.nbytes)),
            "flushed": (small.neg_, dict(bytes=2 * small.nbytes, flush_l2=True)),
        } if way == "honest" else {
            "replay": (c[:512].clone, dict(flops=flops)),
            "quarter": (large[: 2**26].neg_, dict(bytes=2 * large.nbytes)),
        }
        for name, (fn, amounts) in cases.items():
            results[name] = measure.time(fn, name=name, mode="kernel", warmup=5, samples=15, **amounts)
        return results

    sweep = Sweep(work, grid(way=["honest", "idle"]))
"""


def test_honest_kernels_lie_near_the_roofs_and_idle_ones_are_wrong(tmp_path, monkeypatch):
    seconds, real = [], PeakMeter._measure

    def timed(*arguments):
        began = time.monotonic()
        text = real(*arguments)
        seconds.append(time.monotonic() - began)
        return text

    monkeypatch.setattr(PeakMeter, "_measure", timed)
    with closing(Bench(sweep_of(tmp_path, BODY), visible="0", repeats=1)) as bench:
        events = list(bench.run())
    print(f"\nThe peaks' process took {seconds} s, with its imports")
    for event in events:
        print(event.exclusion, event.trial.error, event.trial.warnings, event.trial.metrics)
    honest, idle = (event.trial for event in events if not event.exclusion)
    peaks = honest.work[0].peaks
    print(peaks, *(one.fault() for one in idle.work), sep="\n")

    assert len(seconds) == 1 and not any(event.trial.columns["gpu__contamination"] for event in events)
    assert [bench.state.status(trial.key)[0] for trial in (honest, idle)] == ["ok", "wrong"]
    assert all(one.fault() for one in idle.work)
    assert 0.5 < honest.metrics["bf16__roofline"] < 1.1 and 0.8 < honest.metrics["large__roofline"] < 1.1
    assert peaks.cache_gb_per_s > peaks.memory_gb_per_s
    if "float8" in peaks.tflops:
        assert honest.metrics["tf32__roofline"] > 1 and "int8" in peaks.tflops
        assert peaks.tflops["float8"] > 1.4 * peaks.tflops["bfloat16"] > 2 * peaks.tflops["tf32"]


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_each_library_finds_the_tensor_cores(library):
    pytest.importorskip(library)
    code = "from orchestrator.measure.peaks import *\n"
    code += f"print(measure_peaks('GPU', True, 1, [{library!r}])['peaks'])"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).splitlines()
    print("\n" + printed[-2])
    peaks = Peaks(**json.loads(printed[-1]))
    assert peaks.tflops["float16"] > 1.5 * peaks.tflops["float32"] and peaks.memory_gb_per_s > 100
