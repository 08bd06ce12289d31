"""Both engines against transformers and kvpress used directly."""

import contextlib
import inspect

import kvpress
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, DynamicCache
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from orchestrator import Unsupported
from tasks.kv.engines import prefill
from tasks.kv.generation import continuation, warm_up
from tasks.kv.methods.table import METHODS, NEED_DOWNLOADS, Trait
from tasks.kv.models.model import hooked
from tasks.kv.models.weights import fuse

ENGINES = ["transformers", "tuned"]
PRESSES = sorted(name for name, entry in METHODS.items() if hasattr(kvpress, entry.target))
STEPS = 5
# Their defaults would leave a prompt this short untouched.
ARGUMENTS = {
    "simlayerkv": "(n_recent=16, lazy_threshold=0.01)",
    "dms": "(sliding_window_size=16, threshold=0)",
    "lagkv": "(lag_size=16)",
    "cam": "(compression_interval=2)",
    "decoding": "(compression_interval=2)",
    "compression_ratio_decoding": "(compression_interval=2)",
    "prefill_decoding": "(decoding_press=decoding(compression_interval=2))",
}


def feed_for(prompts):
    generator = torch.Generator().manual_seed(1)
    return torch.randint(500, (len(prompts), STEPS), generator=generator).to(prompts.ids.device)


@torch.no_grad()
def directly(folder, prompts, press=None, traits=Trait.NONE):
    """The logits after each fed token, computed as kvpress's own pipeline does it."""
    attention = "eager" if Trait.EAGER in traits else "sdpa"
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation=attention).to(prompts.ids.device)
    cache, logits = DynamicCache(), []
    if isinstance(press, kvpress.FinchPress):
        press.delimiter_token_id = -1  # no prompt has it, so the window stays as it was set
    torch.manual_seed(0)
    with contextlib.ExitStack() as pressing:
        if press:
            pressing.enter_context(press(model))
        model.model(input_ids=prompts.ids, past_key_values=cache)
        if Trait.DECODES not in traits:
            pressing.close()
        model.set_attn_implementation("sdpa")
        first = cache.get_seq_length() if Trait.RENUMBERS in traits else prompts.tokens
        for step, tokens in enumerate(feed_for(prompts).T):
            position = torch.tensor([[first + step]], device=tokens.device)
            logits.append(model(tokens[:, None], past_key_values=cache, position_ids=position).logits[:, 0])
    return torch.stack(logits, 1)


def through(engine, prompts, compressor):
    torch.manual_seed(0)
    return continuation(engine, prompts, compressor, feed_for(prompts))[1]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=5e-4, rtol=1e-3)


def test_the_table_has_every_press_of_kvpress():
    exported = {
        name
        for name, value in vars(kvpress).items()
        if inspect.isclass(value) and issubclass(value, kvpress.BasePress)
    }
    known = {METHODS[name].target for name in PRESSES} | set(NEED_DOWNLOADS.values())
    assert known == exported - {"BasePress", "ScorerPress"}


@pytest.mark.parametrize("name", PRESSES)
def test_each_press_matches_kvpress_or_is_refused(parts, tiny, name):
    rows = 1 if Trait.ONE_ROW in METHODS[name].traits else 2
    axes = {"model": tiny(), "method": name + ARGUMENTS.get(name, ""), "batch_size": rows, "input_len": 200}
    _, prompts, reference = parts(None, compression_factor=2, **axes)
    # In the first layer, equal tokens have keys of one norm, and rounding would decide which are kept.
    prompts.ids.copy_(torch.randperm(500)[: rows * 200].view(rows, -1))
    expected = directly(tiny(), prompts, reference.press, reference.traits)
    for engine in ENGINES:
        built, _, compressor = parts(engine, compression_factor=2, **axes)
        if engine == "tuned" and compressor.traits & (Trait.MASKS | Trait.DECODES):
            with pytest.raises(Unsupported, match="engine=transformers"):
                through(built, prompts, compressor)
            continue
        for _ in range(2):  # timed passes reuse the engine and the press
            assert_same(through(built, prompts, compressor), expected)
        assert (expected - through(built, prompts, None)).abs().max() > 0.01, "the press changed nothing"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_each_family_matches_kvpress(parts, tiny, family, engine):
    # Not knorm: a repeated token has the same norm in the first layer, so rounding decides which is kept.
    axes = {"model": tiny(family), "method": "streaming_llm", "batch_size": 3, "input_len": 70}
    built, prompts, compressor = parts(engine, **axes)
    press = kvpress.StreamingLLMPress(compression_ratio=0.79)  # also keeps 14 of 70
    assert_same(through(built, prompts, compressor), directly(tiny(family), prompts, press))
    assert_same(through(built, prompts, None), directly(tiny(family), prompts))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("snapkv", ""),
        ("snapkv", "(window_size=8, kernel_size=3)"),
        ("expected_attention", ""),
        ("expected_attention", "(use_covariance=False, use_vnorm=False, n_sink=1)"),
    ],
)
def test_presses_without_waits_keep_what_kvpress_keeps(parts, tiny, name, arguments, family, dtype):
    axes = {"model": tiny(family), "batch_size": 2, "input_len": 150, "dtype": dtype}
    kept, used = [], []
    for method in (name, f"kvpress:{METHODS[name].target}"):
        built, prompts, compressor = parts("tuned", method=method + arguments, **axes)
        through(built, prompts, compressor)
        kept.append(built.store.filled())
        used.append(compressor.implementation.partition(".")[0])
    assert used == ["tasks", "kvpress"]
    # A token's place in the cache does not matter, and among nearly equal scores rounding decides it.
    for ours, theirs in zip(*kept, strict=True):
        assert torch.equal(ours[0].sort(2).values, theirs[0].sort(2).values)


@pytest.mark.parametrize("method", ["none", "knorm", "snapkv", "expected_attention", "mlp", "fp8"])
def test_a_fused_prefill_runs_no_layer_of_transformers_and_reads_nothing_back(parts, tiny, method):
    built, prompts, compressor = parts("tuned", model=tiny(), method=method, input_len=150)
    built.begin(prompts, 1, compressor)
    with torch.no_grad(), hooked(built.decoder.layers, pytest.fail), Readbacks() as readbacks:
        built.prefill()
    # kvpress asks in each layer whether this is a prefill, of a tensor that is on the host.
    assert readbacks.dtypes <= {torch.bool}


class Readbacks(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.item, torch.Tensor.tolist):
            self.dtypes.add(args[0].dtype)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("kind", ROPE_INIT_FUNCTIONS)
def test_each_kind_of_rope_matches_transformers_across_the_original_context(parts, tiny, kind):
    model = tiny(f"llama-{kind}")
    for input_len in (30, 62, 70):  # decoding stays below 64 tokens, crosses them, and starts above
        built, prompts, _ = parts("tuned", model=model, input_len=input_len, output_len=STEPS + 1)
        expected = directly(model, prompts)
        for _ in range(2):
            assert_same(through(built, prompts, None), expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_llava_matches_its_own_forward_pass(parts, tiny, engine, device):
    built, prompts, _ = parts(engine, model=tiny("llava"), batch_size=2, input_len=30, num_images=2)
    model = AutoModelForImageTextToText.from_pretrained(tiny("llava")).to(device)
    with torch.no_grad():
        ids = torch.cat([prompts.ids, feed_for(prompts)], 1)
        expected = model(input_ids=ids, pixel_values=prompts.pixels.flatten(0, 1)).logits[:, -STEPS:]
    torch.testing.assert_close(through(built, prompts, None), expected, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("engine", "method"),
    # Not knorm: it gives a repeated token the same score but for rounding, which depends on the batch size.
    [*((e, m) for e in ENGINES for m in ("none", "snapkv", "mlp")), ("transformers", "adakv(press=snapkv)")],
)
def test_prefill_in_chunks_changes_nothing(parts, tiny, monkeypatch, engine, method):
    built, prompts, compressor = parts(engine, model=tiny(), method=method, batch_size=5, input_len=400)
    whole, size = through(built, prompts, compressor), built.original_size()
    monkeypatch.setattr(prefill, "CHUNK_TOKENS", 800)
    assert_same(through(built, prompts, compressor), whole)
    assert built.original_size() == size


@pytest.mark.parametrize("method", ["none", "snapkv", "mlp"])
def test_a_short_warm_up_meets_every_shape_and_leaves_no_trace(parts, tiny, monkeypatch, method):
    monkeypatch.setattr(prefill, "CHUNK_TOKENS", 200)
    monkeypatch.setattr("tasks.kv.engines.tuned.MOST_TOKENS", 200)  # no graph holds several chunks
    axes = {"model": tiny(), "method": method, "batch_size": 7, "input_len": 100}
    expected = through(*parts("tuned", **axes))
    built, prompts, compressor = parts("tuned", **axes)
    shapes = []
    embedding = built.model.lm.model.embed_tokens
    embedding.register_forward_hook(lambda module, inputs, output: shapes.append(inputs[0].shape))

    warm_up(built, prompts, STEPS + 1, compressor, whole=False)
    assert [shape for shape in shapes if len(shape) == 2] == [(2, 100), (1, 100)]
    assert (built.steps_done, built.exposed.take_ms()) == (4, 0)
    store, version = built.store, built.store.version
    for keys, values in store.layers.values():  # what a warm-up skips may hold anything
        keys.fill_(torch.nan), values.fill_(torch.nan)
    assert_same(through(built, prompts, compressor), expected)
    assert built.store is store and store.version == version, "the timed pass allocated its cache"


def layers_in_warm_up(engine, prompts, compressor):
    computed = set()

    def note(module, args, kwargs, output):
        if output.ndim == 3:  # not a decode step
            computed.add(module)

    engine.finish_warm_up = lambda: None  # a graph would compute every layer
    with hooked([layer.mlp.down_proj for layer in engine.decoder.layers], note):
        warm_up(engine, prompts, STEPS + 1, compressor, whole=False)
    return len(computed)


@pytest.mark.parametrize(
    "name",
    [
        "none",
        *(
            n
            for n in METHODS
            if "decoding" not in n and not METHODS[n].traits & (Trait.MASKS | Trait.DECODES)
        ),
    ],
)
def test_a_warm_up_skips_layers_only_if_it_still_allocates_the_whole_cache(parts, tiny, name):
    axes = {"model": tiny("llama-deep"), "method": name + ARGUMENTS.get(name, ""), "input_len": 200}
    built, prompts, compressor = parts("tuned", compression_factor=2, **axes)
    is_plain = not (compressor and compressor.traits & (Trait.ONE_ROW | Trait.EAGER))
    assert layers_in_warm_up(built, prompts, compressor) == (3 if is_plain else 5)
    version, found = built.store.version, through(built, prompts, compressor)
    assert built.store.version == version
    assert_same(found, through(*parts("tuned", compression_factor=2, **axes)))


def test_a_prefill_of_several_chunks_is_warmed_up_with_every_layer(parts, tiny, monkeypatch):
    monkeypatch.setattr("tasks.kv.engines.tuned.CHUNK_TOKENS", 200)
    assert layers_in_warm_up(*parts("tuned", model=tiny("llama-deep"), batch_size=2, input_len=200)) == 5


def test_the_example_engine_matches_kvpress(parts, tiny, request):
    example = f"{request.config.rootpath}/examples/kv_engine.py:PlainEngine"
    built, prompts, compressor = parts(example, model=tiny(), method="knorm", batch_size=2, input_len=70)
    assert_same(through(built, prompts, compressor), directly(tiny(), prompts, compressor.press))


def test_the_tuned_engine_refuses_a_step_past_its_cache(parts, tiny):
    built, prompts, _ = parts("tuned", model=tiny(), input_len=20)
    tokens, _ = continuation(built, prompts, None, 2)
    with pytest.raises(RuntimeError, match="more steps"):
        built.step(tokens[:, -1])


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_weights_stored_by_columns_keep_their_values_and_their_memory(parts, tiny, family):
    attention = parts(model=tiny(family))[0].model.lm.model.layers[1].self_attn
    linears = attention.q_proj, attention.k_proj, attention.v_proj
    before, start = torch.cat([linear.weight for linear in linears]), attention.q_proj.weight.data_ptr()
    weight, _ = fuse(*linears, by_columns=True)
    assert weight.T.is_contiguous() and weight.data_ptr() == start
    assert torch.equal(weight, before)
    assert torch.equal(torch.cat([linear.weight for linear in linears]), before)
