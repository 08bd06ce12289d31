"""The parts of the tests that need Paddle's interpreter. They report, and the tests judge."""

import json
import sys
from pathlib import Path

import paddle
from paddlenlp.transformers.model_utils import no_init_weights

from tasks.cinn import compiler, models, training

TOKENS = [[11, 52, 13, 94, 35, 16]]


def failure(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def shapes(*names):
    with paddle.LazyGuard(), no_init_weights():
        built = [models.build(f"random:{name}", 0).model for name in names]
    return [[sum(int(w.size) for w in m.parameters()), m.config.max_position_embeddings] for m in built]


def hidden_states(*names):
    def of(name):
        built = models.build(name, 0)
        output = getattr(built.model, built.model.base_model_prefix)(paddle.to_tensor(TOKENS))
        return built.weights, (output[0] if isinstance(output, tuple) else output).tolist()

    return [of(name) for name in names]


def saved_and_loaded(shape, folder, name):
    """Save a model, load it back from its folder and by `name`, then damage the checkpoint."""
    batch = training.Batch(paddle.to_tensor(TOKENS), paddle.to_tensor([0]))
    model = models.build(f"random:{shape}", 0).model
    model.save_pretrained(folder)
    found = {"saved": training.digest(model, batch)}
    for key, source in (("folder", folder), ("name", name)):
        built = models.build(source, 0)
        found[key] = [training.digest(built.model, batch), built.weights]

    weights, file = model.state_dict(), f"{folder}/model_state.pdparams"
    paddle.save(weights | {"score.weight": paddle.ones([32, 5])}, file)
    found["other_classes"] = models.build(folder, 0).weights
    del weights["gpt.decoder.norm.bias"]
    paddle.save(weights, file)
    return found | {
        "incomplete": failure(models.check, folder, 8),
        "no_weights": failure(models.check, shape, 8),
        "too_long": failure(models.check, f"random:{shape}", 25),
        "no_shape": failure(models.check, "random:bert-huge", 8),
    }


def graphs(shape):
    def model():
        return models.build(f"random:{shape}", 0).model

    def branching(x):
        return paddle.sin(x) if x.sum() > 0 else paddle.cos(x)

    def halves(x):
        return x.astype("bfloat16"), x.astype("float16")

    tokens, retraced = paddle.to_tensor(TOKENS), model()
    compiler.compile_model(retraced, tokens, "static", "fp32")
    retraced(tokens[:, :3])
    traced = paddle.jit.to_static(branching, backend=None, full_graph=True)
    program = traced.get_concrete_program(paddle.ones([2]))[0].main_program
    halved = paddle.jit.to_static(halves, full_graph=True)
    text = str(halved.get_concrete_program(paddle.ones([2]))[0].main_program)
    return {
        "fallback": failure(compiler.compile_model, model(), tokens, "cinn", "fp32"),
        "no_autocast": failure(compiler.compile_model, model(), tokens, "static", "bf16"),
        "retraced": failure(compiler.require_same_graph, retraced),
        "branches": list(compiler.operators(program.global_block())),
        "types_are_spelt_so": [spelling in text for spelling in compiler.TENSOR_TYPES.values()],
        "with_kernels": kernel_counts(),
    }


def kernel_counts():
    """A CPU build cannot make CINN's operator, so this graph is written out."""
    graph = compiler.Graph(1.0, ["pd_op.matmul", "cinn_runtime.jit_kernel"], 2 * ["cinn_runtime.jit_kernel"])
    return [graph.kernels, *(failure(compiler.require_mode, graph, mode) for mode in ("cinn", "static"))]


if __name__ == "__main__":
    function, arguments, answer = sys.argv[1:]
    Path(answer).write_text(json.dumps(globals()[function](*json.loads(arguments))))
