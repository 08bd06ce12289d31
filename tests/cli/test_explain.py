"""`raysweep explain`, from the profilers to the report."""

import gzip
import json
import re
import shutil
from contextlib import closing

import pytest

from orchestrator import load
from orchestrator.analysis.explanation import ProfiledConfig, Region, mean
from orchestrator.cli.main import main
from orchestrator.measure import traces
from orchestrator.model.profile import SUFFIX, Parts, Profile
from orchestrator.store.results import result_rows
from tests.kit import Bench, folder_with, raysweep, sweep_of, write_sweep

PLAIN = """
def extra():
    return sum(range(200_000))
def work(kind: str, size: int):
    def step():
        time.sleep(0.002)
        for _ in range(3 * (kind == "slow")):
            extra()
    with measure.phase("all"):
        for _ in range(2):
            with measure.phase("once"):
                step()
        return {"ms": measure.time(step, name="step", max_seconds=0.2)}
sweep = Sweep(work, grid(kind=["base", "slow"], size=[1, 2]), baseline={"kind": "base"}, minimize="ms")
"""
TORCH = """
import torch
def work(kind: str):
    a, large = torch.randn(256, 256, device=measure.device()), torch.randn(2**SIZE, device=measure.device())
    def step():
        for _ in range(20):
            b = a @ a
            if kind == "waits":
                b[0, 0].item()
        if kind == "copies":
            large.clone()
    return {"ms": measure.time(step, max_seconds=0.2)}
sweep = Sweep(work, grid(kind=["base", "copies", "waits"]), baseline={"kind": "base"}, minimize="ms")
"""
has_gpu = bool(shutil.which("nvidia-smi"))


def profiled(sweep, visible="", **overrides):
    """Each config's profiles, by name."""
    found = []
    with closing(Bench(sweep, visible, profiled=True, overrides=overrides)) as bench:
        for event in bench.run():
            assert event.trial.error is None, event.log
            profiles = [
                Profile(**json.loads(data)) for name, data in event.artifacts.items() if SUFFIX in name
            ]
            assert all(json.loads(gzip.decompress(event.artifacts[p.trace]))["traceEvents"] for p in profiles)
            names = {profile.name for profile in profiles}
            found.append({name: mean([p for p in profiles if p.name == name]) for name in names})
    return found


def region(baseline, variant, name="time"):
    return Region(name, ProfiledConfig(baseline[name], None), ProfiledConfig(variant[name], None))


FRESH = """
import torch
def work(kind: str):
    def inputs():
        return (torch.randn(4096, device=measure.device()).cos(),)
    def ordered(x):
        return x.sort()[0] if kind == "base" else x.topk(4096)[0].flip(0)
    return {"ms": measure.time(ordered, inputs=inputs, samples=1)}
sweep = Sweep(work, grid(kind=["base", "topk"]), baseline={"kind": "base"}, minimize="ms")
"""


def test_the_making_of_inputs_is_not_profiled(tmp_path):
    with closing(
        Bench(sweep_of(tmp_path, FRESH), "0" * has_gpu, profiled=True, repeats=1, keep_contaminated=True)
    ) as bench:
        events = [event for event in bench.run() if hasattr(event, "artifacts")]
    assert [row["status"] for row in result_rows(bench.state)] == ["ok", "ok"]
    for event in events:
        (profile,) = (json.loads(data) for name, data in event.artifacts.items() if SUFFIX in name)
        names = " ".join(profile["parts"]).lower()
        assert re.search("sort|topk", names) and not re.search("cos|normal|distribution", names)


def test_without_torch_python_functions_are_listed_and_a_phase_gives_way_to_what_is_in_it(tmp_path):
    base, slow = profiled(sweep_of(tmp_path, PLAIN), size=[1])
    assert set(slow) == {"step", "once"} and slow["step"].kind == Parts.FUNCTIONS
    for name in slow:
        first = region(base, slow, name).parts()[0]
        assert (first.name, first.calls) == ("sum", (0, 3))


def test_a_planted_copy_and_a_planted_wait_are_found(tmp_path):
    sweep = sweep_of(tmp_path, TORCH.replace("SIZE", "28" if has_gpu else "25"))
    base, copies, waits = profiled(sweep, "0" * has_gpu)
    first = region(base, copies).parts()[0]
    if has_gpu:
        assert "Memcpy DtoD" in first.name and first.calls == (0, 1)
        assert (base["time"].waits, waits["time"].waits) == (0, 20)
        assert "20 in the variant, and 0 in" in " ".join(region(base, waits).findings())
    else:
        assert (first.name, first.calls) == ("aten::copy_", (0, 1))
        assert waits["time"].parts["aten::item"][1] == 20


def test_a_gpus_trace_is_summed_for_each_call_without_raysweeps_own_wait():
    def span(cat, name, ts, dur, correlation=None):
        return {
            "ph": "X",
            "cat": cat,
            "name": name,
            "ts": ts,
            "dur": dur,
            "args": {"correlation": correlation},
        }

    events = [span("cuda_runtime", "cudaLaunchKernel", 0, 5, 9), span("kernel", "warm-up", 10, 50, 9)]
    for at in (1000, 3000):
        events += [
            span("user_annotation", traces.CALL, at, 1000),
            span("cuda_runtime", "cudaGraphLaunch", at + 10, 5, at),
            span("kernel", "a", at + 100, 300, at),
            span("kernel", "b", at + 300, 200, at),
            span("cuda_runtime", "cudaStreamSynchronize", at + 20, 480, at + 1),
            span("user_annotation", traces.LAUNCHED, at + 600, 1),
            span("cuda_runtime", "cudaDeviceSynchronize", at + 700, 5, at + 2),
        ]
    parts = {"a": (0.3, 1), "b": (0.2, 1)}
    assert traces.summarize(events) == Profile(Parts.KERNELS, 1.0, parts, busy_ms=0.4, launches=1, waits=1)


def test_findings_name_launches_and_a_difference_that_the_profiler_changed():
    eager = ProfiledConfig(Profile(Parts.KERNELS, 9.0, busy_ms=1.0, launches=200), 4.0)
    graph = ProfiledConfig(Profile(Parts.KERNELS, 1.2, busy_ms=1.0, launches=1), 1.1)
    sleepy = ProfiledConfig(Profile(Parts.KERNELS, 9.0, busy_ms=1.0, launches=2), 4.0)
    baseline, variant, distorted = Region("time", eager, graph).findings()
    assert baseline.startswith("The baseline is bound by launches: the GPU works for 25% of the time")
    assert variant.startswith("The variant is not bound by launches") and "0.13×" in distorted
    assert ["other work on the host" in text for text in Region("t", eager, sleepy).findings()] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ([], "that leaves 2 configs"),
        (["kind=base", "size=1"], "is a baseline"),
        (["kind=slo"], "slow"),
        (["sise=1"], "size"),
        (["size=2"], "name the file with --sweep"),
    ],
)
def test_the_config_must_be_one_variant(tmp_path, capsys, axes, message):
    folder = folder_with(tmp_path / "run", sweep_of(tmp_path, PLAIN), lambda config, repeat: {"ms": 1.0})
    assert main(["explain", str(folder), *axes]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow  # starts Ray twice
def test_explain_adds_traces_to_the_report_and_no_trial_to_the_run(tmp_path):
    file, out = write_sweep(tmp_path, PLAIN), tmp_path / "run"
    assert raysweep("run", file.name, "size=1", "--repeats", 3, "--out", "run", cwd=tmp_path).returncode == 0
    journal = (out / "journal.jsonl").read_bytes()
    done = raysweep("explain", out, "kind=slow")
    assert re.search(r"^sum .* 0 → 3$", done.stdout, re.MULTILINE), done.stdout + done.stderr
    links = re.findall(r'href="(explanations/[^"]+)"', (out / "report.html").read_text())
    assert len(links) == 4 and all((out / link).exists() for link in links)
    assert (out / "journal.jsonl").read_bytes() == journal and load(out).trials.num_rows == 6
    file.write_text(file.read_text().replace("200_000", "100_000"))
    assert "this run: the task's code" in raysweep("explain", out, "kind=slow").stderr
