"""A plain Paddle training loop with nothing of raysweep's in it: the peer in cinn_step_time.py.

    PADDLES_PYTHON benchmarks/cinn_bare_loop.py MODE STEPS

Before each step it reads a line of its input, if there is any, so that it can be made to take turns.
After each step it prints "ms" and the step's time.
"""

import sys
from time import perf_counter

import paddle
from paddlenlp.transformers import ErnieConfig, ErnieForSequenceClassification

mode, steps = sys.argv[1], int(sys.argv[2])
paddle.seed(42)
shape = ErnieConfig.pretrained_init_configuration["ernie-3.0-nano-zh"]
no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
model = ErnieForSequenceClassification(ErnieConfig(**shape | no_dropout, num_labels=2))
if mode != "eager":
    model = paddle.jit.to_static(model, backend="CINN" if mode == "cinn" else None, full_graph=True)
optimizer = paddle.optimizer.AdamW(1e-4, weight_decay=0.01, parameters=model.parameters())
tokens, labels = paddle.randint(1, shape["vocab_size"], [1, 128]), paddle.to_tensor([1])

for _ in range(steps):
    sys.stdin.readline()
    began = perf_counter()
    loss = paddle.nn.functional.cross_entropy(model(tokens), labels)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    float(loss)  # waits for a GPU
    print("ms", 1e3 * (perf_counter() - began), flush=True)
