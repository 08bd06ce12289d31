import gzip
import json
import runpy
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch

from orchestrator import BadInput
from orchestrator.measure.recorder import recorder
from orchestrator.store.results import result_rows
from tasks.offload.study import offload, summary
from tasks.offload.study.accuracy import errors
from tasks.offload.study.task import prepare
from tests.kit import Bench, sweep_of

FILE = Path(__file__).parents[3] / "sweeps" / "offload.py"
SWEEP = runpy.run_path(str(FILE))["sweep"]
SMALL = {"seq_len": 50, "batch_size": 2, "in_features": 8, "out_features": 24, "dtype": "fp32"}


@pytest.fixture(autouse=True)
def artifacts(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "artifacts", tmp_path)


@pytest.mark.slow  # starts Ray, and a launcher that imports torch and transformers
def test_the_quick_preset_runs_every_config_and_keeps_traces(tmp_path):
    run = SWEEP.run(out=tmp_path / "run", quick=True, repeats=1)
    rows = run.rows()
    assert [(row["status"], row["trial__start"]) for row in rows] == 5 * [("ok", "fork")]
    assert all(row["relative_error"] < 1e-5 for row in rows)
    (pool,) = run.rows("method==pool")
    assert pool["pool_peak_gpu_bytes"] <= 28 * 2**20 and pool["pool_loads"] > 270
    assert f"| pool transfers=async pool_mib=28.0 | {pool['time_ms']:,.1f} |" in summary(run)
    traces = list(run.path.rglob("*trace.json.gz"))
    assert len(traces) == 5 and json.loads(gzip.decompress(traces[0].read_bytes()))["traceEvents"]


def test_the_driver_loads_no_torch_and_users_still_import_the_library():
    code = (
        f"import runpy, sys; runpy.run_path({str(FILE)!r}); assert 'torch' not in sys.modules;"
        "from tasks.offload import OffloadedTensor; assert 'transformers' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=FILE.parents[1]).returncode == 0


@pytest.mark.parametrize("method", ["concatenate", "chunked", "stream"])
def test_each_chunking_method_computes_the_layer(device, method, monkeypatch):
    monkeypatch.setattr(recorder, "device", device)
    row = offload(method=method, chunk_size=16, profile=False, **SMALL)
    assert row["max_error"] < 1e-5 and row["overlapped"] == (method == "stream" and device == "cuda")
    assert (row["peak_mib"] is None) == (row["predicted_mib"] is None) == (device == "cpu")


def test_the_pool_statistics_cover_exactly_one_pass(device, monkeypatch):
    monkeypatch.setattr(recorder, "device", device)
    small, whole = (offload("mlp", "pool", "blocking", pool_tensors=n, **SMALL) for n in (2, 16))
    weights = 4 * (2 * 8 * 24 + 8 + 24) * 4
    assert (small["pool_loads"], small["pool_hits"], small["pool_bytes_loaded"]) == (16, 0, weights)
    assert (whole["pool_loads"], whole["pool_hits"], whole["max_error"]) == (0, 16, 0)
    copies = (16, 0) if device == "cuda" else (None, None)
    assert (small["copies_to_gpu"], whole["copies_to_gpu"]) == copies


def test_the_profiler_counts_each_copy_and_wait(gpu):
    blocking, overlapped = (
        offload("linear", "stream", way, chunk_size=16, **SMALL) for way in ("blocking", "async")
    )
    for row in (blocking, overlapped):
        assert (row["copies_to_gpu"], row["copies_to_host"]) == (7, 7) and row["kernels"] >= 7
    assert (blocking["synchronizations"], overlapped["synchronizations"]) == (14, 1)


def test_errors_span_all_pieces():
    pairs = [(torch.tensor([3.0]), torch.tensor([3.0])), (torch.tensor([3.0]), torch.tensor([4.0]))]
    assert errors(pairs) == {"max_error": 1, "scaled_error": 1 / 4, "relative_error": pytest.approx(1 / 5)}


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"chunk_size": [0]}, "chunk_size must be positive"),
        ({"chunk_size": [None]}, "needs a value for chunk_size"),
        ({"pool_mib": [None]}, "needs a limit"),
        ({"workload": ["random:qwen"]}, "built-in shapes are"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, overrides, words):
    with pytest.raises(BadInput, match=words):
        SWEEP.run(out=tmp_path / "run", quick=True, overrides=overrides)


def test_a_model_is_checked_before_its_trials():
    with pytest.raises(ValueError, match=r"seq_len 40000 is too long: .* at most 32768 tokens"):
        prepare("random:qwen2.5-0.5b", 40000, None)
    with pytest.raises(ValueError, match="no parameter's name contains 'downproj'"):
        prepare("random:qwen2.5-0.5b", 8, "downproj")


STALE = """
    from tasks.offload.study import methods, offload

    def work(way: str, seq_len: int):
        def replaying(*arguments):
            run, kept = build(*arguments).run, []

            def first_result(inputs):
                kept[:] = kept or [run(inputs)]
                return kept[0]

            return methods.Method(first_result, None)

        build = methods.build
        if way == "replays":
            methods.build = replaying
        shape = {"seq_len": seq_len, "in_features": 8, "out_features": 24}
        return offload("WORKLOAD", dtype="fp32", profile=False, **shape)

    ways = zipped(way=["base", "longer", "replays"], seq_len=[8, 16, 8])
    sweep = Sweep(work, ways, baseline={"way": "base", "seq_len": 8}, minimize="time_ms")
"""


@pytest.mark.parametrize("workload", ["linear", "mlp"])
@pytest.mark.slow
def test_the_timed_passes_are_checked_whatever_the_baselines_shape(tmp_path, device, workload):
    body = "    from orchestrator import zipped" + STALE.replace("WORKLOAD", workload)
    with closing(
        Bench(sweep_of(tmp_path, body), "0" * (device == "cuda"), repeats=1, keep_contaminated=True)
    ) as bench:
        list(bench.run())
    base, longer, replays = result_rows(bench.state)
    assert (base["status"], longer["status"], longer["output__note"]) == ("ok", "ok", None), longer["error"]
    assert replays["status"] == "wrong" and "in timed call" in replays["error"]
