import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tasks.cinn.sources import POSITIONS

pytestmark = pytest.mark.slow  # needs Paddle's environment
TOKENS = [[11, 52, 13, 94, 35, 16]]
SMALL_BERT = "cross-encoder/ms-marco-MiniLM-L6-v2"


def test_the_built_in_shapes_are_the_real_ones(in_paddle):
    counts, positions = zip(*in_paddle("shapes", *POSITIONS), strict=True)
    assert [round(count / 1e6, 1) for count in counts] == [17.9, 109.5, 354.9]
    assert list(positions) == list(POSITIONS.values())


def test_torch_checkpoints_give_the_hidden_states_of_transformers(in_paddle, tmp_path):
    torch.manual_seed(0)
    bert = transformers.BertConfig(
        vocab_size=99, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48
    )
    gpt = transformers.GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2, eos_token_id=1)
    made = {"bert": transformers.BertForPreTraining(bert), "gpt": transformers.GPT2LMHeadModel(gpt)}
    for name, model in made.items():
        for weight in model.parameters():  # a norm's default weights would hide that they were dropped
            torch.nn.init.normal_(weight, std=0.3)
        model.save_pretrained(tmp_path / name)
        # The spellings of the published bert-base-uncased and gpt2.
        file = tmp_path / name / "model.safetensors"
        tensors = {
            key.replace("Norm.weight", "Norm.gamma")
            .replace("Norm.bias", "Norm.beta")
            .removeprefix("transformer."): tensor.clone()
            for key, tensor in load_file(file).items()
        }
        save_file(tensors, file, {"format": "pt"})
    peers = [
        *(model.base_model for model in made.values()),
        transformers.AutoModel.from_pretrained(SMALL_BERT),
    ]

    found = in_paddle("hidden_states", tmp_path / "bert", tmp_path / "gpt", f"hf:{SMALL_BERT}")
    origins = ["a folder", "a folder", "Hugging Face"]
    for (weights, states), peer, origin in zip(found, peers, origins, strict=True):
        assert weights == f"from {origin}, with a new head"
        expected = peer.eval()(torch.tensor(TOKENS)).last_hidden_state.detach()
        np.testing.assert_allclose(states, expected, atol=2e-3)


def test_paddle_checkpoints_load_in_full_or_not_at_all(in_paddle, tiny, tmp_path):
    folder = tmp_path / "hub" / "models" / "community" / "gpt-of-a-test"
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "hub")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"PPNLP_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "PPNLP_HOME": str(tmp_path / "home")}
        try:
            found = in_paddle("saved_and_loaded", tiny["gpt"], folder, folder.name, **env)
        finally:
            hub.shutdown()
    assert found["folder"] == [found["saved"], "from a folder"]
    assert found["name"] == [found["saved"], "from PaddleNLP's hub"]
    assert found["other_classes"] == "from a folder, with a new head"
    assert "lacks 1 weights" in found["incomplete"] and "decoder.norm.bias" in found["incomplete"]
    assert "has no weights" in found["no_weights"]
    assert "at most 24 tokens" in found["too_long"]
    assert "no built-in shape bert-huge" in found["no_shape"] and "bert-base-uncased" in found["no_shape"]
