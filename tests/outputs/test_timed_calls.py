"""The timed calls of a variant and of its baseline, in real processes, without Ray."""

import textwrap
from contextlib import closing

import pytest

from orchestrator.model.needs import Resources
from orchestrator.slot import gpus
from orchestrator.store.results import result_rows
from tests.kit import Bench, sweep_of

SWEEP = """
import numpy as np

@task(**{needs})
def work(way: str):
{body}
    return {{"ms": ms}}

sweep = Sweep(work, grid(way={ways}), baseline={baseline}, minimize="ms")
"""


def judged(tmp_path, body, ways, baseline=True, blocks=None, visible="", **needs):
    """Run one repeat of a task that sets `ms`. The first of the ways is the baseline."""
    text = SWEEP.format(
        body=textwrap.indent(textwrap.dedent(body), "    "),
        ways=ways.split(),
        needs=needs,
        baseline={"way": ways.split()[0]} if baseline else None,
    )
    with closing(Bench(sweep_of(tmp_path, text), visible, repeats=1, keep_contaminated=True)) as bench:
        if ranks := needs.get("ranks"):
            bench.reserved = Resources(0, ranks=ranks, layout=(ranks,))
        keys = {config["way"]: key for key, config in bench.plan.configs.items()}
        for block in blocks or [ways]:
            list(bench.run([keys[way] for way in block.split()], 0))
        return {row["way"]: row for row in result_rows(bench.state)}


def expect(rows, **outcomes):
    """Each outcome is a status, and then words of the error. The other rows must be `ok`."""
    for way, row in rows.items():
        status, _, words = outcomes.get(way, "ok").partition(": ")
        assert (way, row["status"]) == (way, status) and words in (row["error"] or ""), row["error"]
        assert status == "ok" or not row.get("verdict")


def test_the_results_and_the_arguments_are_compared(tmp_path):
    body = """
        weights = np.random.rand(300)

        def call(x, w):
            y = x * w
            y[-1] += {"close": 1e-13, "off": 1}.get(way, 0)
            if way in ("scratch", "vandal"):
                (x if way == "scratch" else w)[7] = 0
            return {"short": y[1:], "silent": None}.get(way, y)

        ms = measure.time(call, inputs=lambda: (np.random.rand(300), weights), max_seconds=0.05)
    """
    rows = judged(tmp_path, body, "base same close off short silent scratch vandal")
    expect(
        rows,
        off="wrong: result[299] is",
        short="wrong: float64[299] where",
        silent="wrong: result is constant where",
        scratch="wrong: it changed inputs[0], and the baseline does not",
        vandal="wrong: it changed inputs[1]",
    )
    assert (rows["close"]["output__checked"], rows["close"]["output__note"]) == (1, None)


def test_a_kernel_in_place_needs_a_baseline_in_place(tmp_path):
    body = """
        def call(x):
            if way != "copies":
                x[:] = np.sort(x)[:: -1 if way == "reversed" else 1]

        ms = measure.time(call, inputs=lambda: (np.random.rand(50),), samples=3)
    """
    rows = judged(tmp_path, body, "base same reversed copies")
    expect(rows, reversed="wrong: inputs[0][", copies="wrong: it left inputs[0] as it was")


def test_a_buffer_for_the_result_may_hold_anything(tmp_path):
    body = """
        kept = np.full(400, float(os.getpid()))

        def call(x, out):
            end = {"half": 200, "nothing": 0}.get(way, 400)
            out[:end] = 2 * x[:end]

        ms = measure.time(call, inputs=lambda: (np.random.rand(400), OUT), samples=12)
    """
    for name, out in (("kept", "kept"), ("empty", "np.empty(400)")):
        (tmp_path / name).mkdir()
        rows = judged(tmp_path / name, body.replace("OUT", out), "base same half nothing")
        expect(rows, half="wrong: inputs[1][", nothing="wrong: inputs[1]")


def test_inputs_that_differ_are_an_error_that_names_their_maker(tmp_path):
    makers = {
        "unseeded": "np.random.default_rng().random(500)",
        "stateful": "own.random(500)",
        "by_way": "np.random.rand(500) + len(way)",
        "in_one_value": "np.r_[len(way), np.random.rand(5000)]",
        "accumulated": "total",
    }
    body = """
        own, total = np.random.default_rng(0), np.zeros(5)

        def call(x):
            total[:] += 1
            return 2 * x

        def draw():
            return (MAKER,)

        ms = measure.time(call, inputs=draw, warmup=len(way), samples=9)
    """
    for name, maker in makers.items():
        (tmp_path / name).mkdir()
        rows = judged(tmp_path / name, body.replace("MAKER", maker), "base variant")
        expect(rows, variant="error: inputs=draw gave it other values than its baseline in inputs[0]")


def test_inputs_may_differ_by_their_dtype_and_hold_what_cannot_be_read(tmp_path):
    body = """
        def make():
            x = np.random.rand(1000).astype("float64" if way == "base" else "float16")
            return x, np.exp if way != "off" else np.sin, object(), np.float32, Path("nowhere")

        ms = measure.time(lambda x, f, *_: f(x), inputs=make, samples=1)
    """
    expect(judged(tmp_path, body, "base half off"), off="wrong: the default for float16")


def test_the_task_s_own_limits_apply(tmp_path):
    body = """
        def call(x):
            x += {"base": 0, "near": 0.01, "far": 1}[way] + 1
            return RESULT

        ms = measure.time(call, inputs=lambda: (np.random.rand(20),), samples=1, LIMIT)
    """
    check = "check=lambda ours, theirs: np.abs(ours - theirs).max() < 0.1"
    for index, (result, limit) in enumerate([("x", "atol=0.1"), ("x", check), ("None", check)]):
        (tmp_path / str(index)).mkdir()
        text = body.replace("RESULT", result).replace("LIMIT", limit)
        expect(judged(tmp_path / str(index), text, "base near far"), far="wrong: in timed call 1, ")


def test_a_result_of_a_class_of_its_own_must_be_the_baselines_too(tmp_path):
    body = """
        class Lazy:
            def __init__(self, x):
                self.x = x

            def __array__(self, dtype=None, copy=None):
                return np.exp(self.x)

        ms = measure.time(Lazy if "lazy" in way else np.exp, inputs=lambda: (np.random.rand(9),), samples=1)
    """
    expect(judged(tmp_path, body, "base lazy"), lazy="wrong: result is a Lazy, which could do its work")
    (tmp_path / "both").mkdir()
    expect(judged(tmp_path / "both", body, "lazy also_lazy"))


def test_what_futures_coroutines_and_generators_give_is_compared(tmp_path):
    body = """
        from concurrent.futures import ThreadPoolExecutor

        def plain(x):
            return [x + ("off" in way), x]

        async def coroutine(x):
            return plain(x)

        with ThreadPoolExecutor(1) as pool:
            calls = {
                "plain": plain,
                "future": lambda x: pool.submit(plain, x),
                "coroutine": coroutine,
                "generator": lambda x: (one for one in plain(x)),
            }
            call = calls[way.removesuffix("_off")]
            ms = measure.time(call, inputs=lambda: (np.random.rand(3),), samples=1)
    """
    kinds = ("future", "coroutine", "generator")
    rows = judged(tmp_path, body, "plain " + " ".join(f"{kind} {kind}_off" for kind in kinds))
    expect(rows, **{f"{kind}_off": "wrong: result[0][" for kind in kinds})


def test_what_is_drawn_after_a_timing_is_the_same_on_both_sides(tmp_path):
    body = """
        for _ in range(2):
            w = np.random.rand(5)
            ms = measure.time(lambda x: w * x, inputs=lambda: (np.random.rand(5),), samples=5 * len(way))
        measure.output(np.random.rand(3))
    """
    rows = judged(tmp_path, body, "base variant")
    expect(rows)
    assert (rows["variant"]["output__checked"], rows["variant"]["output__note"]) == (1, None)


def test_a_variant_is_checked_when_its_baseline_ran_elsewhere(tmp_path):
    body = """
        error = {"close": 1e-13, "off": 1}.get(way, 0)
        ms = measure.time(lambda x: x + error, inputs=lambda: (np.random.rand(9),), samples=1)
    """
    rows = judged(tmp_path, body, "base same close off", blocks=["base", "same", "close off"])
    expect(rows, off="wrong: result[")
    assert rows["same"]["output__checked"] == rows["close"]["output__checked"] == 1


def test_a_note_says_what_the_check_does_not_show(tmp_path):
    notes = {
        "measure.output(x); ms = measure.time(lambda: 2 * x, samples=1)": "give measure.time inputs=",
        "ms = measure.time(np.exp, inputs=lambda: (x,), samples=1)": "a replayed result would pass",
        "ms = measure.time(print, inputs=lambda: (np.random.rand(),), samples=1)": "nothing was compared",
    }
    for index, (line, words) in enumerate(notes.items()):
        (tmp_path / str(index)).mkdir()
        rows = judged(tmp_path / str(index), f"x = np.random.rand(4)\n{line}", "base variant")
        assert words in rows["variant"]["output__note"]


def test_without_a_baseline_nothing_is_checked_or_noted(tmp_path):
    body = "ms = measure.time(lambda x: object(), inputs=lambda: (np.random.rand(4),), samples=1)"
    rows = judged(tmp_path, body, "one other", baseline=False)
    expect(rows)
    assert not rows["other"].get("output__note")


def test_every_value_of_a_huge_result_is_compared_in_some_call(tmp_path):
    body = """
        def call(level):
            y = np.full((3, 6_000_000), level, "uint8")
            y[2, 1_234_565] += way == "off"
            return y

        ms = measure.time(call, inputs=lambda: (np.random.randint(200),), warmup=0, samples=1)
    """
    rows = judged(tmp_path, body, "base same off")
    expect(rows, off="wrong: result[:, 5::8][2, 154320] is")
    assert "another eighth" in rows["same"]["output__note"]


def test_ranks_get_the_same_inputs_and_each_is_checked(tmp_path):
    body = """
        import torch
        import torch.distributed as dist

        def call(x):
            own = x.clone()
            dist.all_reduce(x)
            assert torch.equal(x, 2 * own)
            x[3] += way == "off" and dist.get_rank()

        dist.init_process_group("gloo")
        ms = measure.time(call, inputs=lambda: (torch.randn(64),), max_seconds=0.1)
    """
    rows = judged(tmp_path, body, "base same off", ranks=2, preload=["torch"])
    expect(rows, off="wrong: rank 1: in timed call")


@pytest.mark.slow  # it digests tens of GiB
def test_memory_stays_bounded_with_inputs_of_a_gib(tmp_path):
    body = """
        def make():
            return (np.full(2**27, np.random.rand()),)

        ms = measure.time(lambda x: x + (way == "off"), inputs=make, warmup=0, samples=1)
    """
    rows = judged(tmp_path, body, "base off")
    expect(rows, off="wrong: a difference of 1")
    assert all(row["host__memory_peak_gb"] < 2.25 for row in rows.values())


ON_A_GPU = {
    "torch": "torch.randn(2**28, device='cuda')",
    "cupy": "cupy.random.random(1000)",
    "jax": "jax.random.normal(jax.random.key(np.random.randint(2**31)), [1000])",
}


@pytest.mark.skipif(not gpus.visible_ids(), reason="needs a GPU")
@pytest.mark.parametrize("library", ON_A_GPU)
def test_on_a_gpu(tmp_path, library):
    pytest.importorskip(library)
    body = f"""
        import {library}
        factor = {{"base": 2, "close": 2 + 1e-10, "off": 3}}[way]
        make = lambda: ({ON_A_GPU[library]},)
        ms = measure.time(lambda x: factor * x, inputs=make, samples=1, mode="kernel")
    """
    rows = judged(tmp_path, body, "base close off", visible="0", preload=[library])
    expect(rows, off="wrong: result[")
    if library == "torch":  # a GiB each for the input and the result
        print(
            {
                name: rows["base"][name]
                for name in ("gpu__framework_peak_gb", "host__memory_peak_gb", "trial__task_s")
            }
        )
        assert rows["base"]["gpu__framework_peak_gb"] < 2.25


@pytest.mark.parametrize("library", ["np", "torch"])
@pytest.mark.slow
def test_a_freed_answer_is_of_no_use_even_if_the_inputs_are_constant(tmp_path, library):
    body = f"""
        import torch

        x = {library}.asarray(np.random.rand(int(SIZE)))
        answers = [2 * x for _ in range(4)]
        del answers
        call = {library}.empty_like if way == "idle" else lambda x: 2 * x
        ms = measure.time(call, inputs=lambda: (x,), samples=1)
    """
    for size in ("16", "5e3", "1e6"):
        (tmp_path / size).mkdir()
        rows = judged(tmp_path / size, body.replace("SIZE", size), "base idle", preload=["torch"])
        expect(rows, idle="wrong: result[")
