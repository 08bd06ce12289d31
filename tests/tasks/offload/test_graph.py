import copy

import pytest
import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from orchestrator.measure.recorder import recorder
from tasks.common.graph import HostWaits
from tasks.offload import GraphedPass, OffloadManager, apply_offload_to_model
from tasks.offload.prefill import LastLogits
from tasks.offload.study import offload

SHAPE = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}


def language_model(device, kind="qwen2", **settings):
    config = AutoConfig.for_model(kind, vocab_size=4000, num_hidden_layers=4, **SHAPE, **settings)
    return AutoModelForCausalLM.from_config(config).to(device).eval()


def size(module):
    return sum(parameter.nbytes for parameter in module.parameters())


@pytest.mark.parametrize("window", [None, 5, 9])
def test_a_prefill_without_a_mask_has_the_models_own_logits(device, window):
    model = language_model(device, "mistral", sliding_window=window)
    tokens = torch.randint(4000, (2, 9), device=device)
    with torch.no_grad():
        torch.testing.assert_close(LastLogits(model)(tokens), model(tokens).logits[:, -1:])
    assert model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("layers", [1, 2, 1000], ids=["unlent", "streamed", "whole"])
def test_each_replay_gives_the_logits_of_that_moments_tokens(gpu, asynchronous, layers):
    model = LastLogits(language_model(gpu, tie_word_embeddings=True))
    twin, tokens = copy.deepcopy(model), torch.randint(4000, (2, 9), device=gpu)
    limit = layers * size(model.model.model.layers[0])
    manager = OffloadManager(max_gpu_bytes=limit, asynchronous=asynchronous)
    apply_offload_to_model(model, manager)
    graph = GraphedPass(model, tokens)
    manager.reset_stats()
    with torch.no_grad():
        for _ in range(3):
            tokens.random_(4000)
            torch.testing.assert_close(graph(), twin(tokens), atol=1e-5, rtol=1e-5)
    stats = manager.stats()
    assert 0 < stats.peak_gpu_bytes <= limit
    assert stats.bytes_loaded == (0 if layers == 1000 else 3 * (size(twin) + tokens.numel() * 64 * 4))


@pytest.mark.parametrize("tensors", [2, 100])
def test_a_replay_follows_writes_evictions_and_the_end_of_offloading(gpu, tensors):
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4))).to(gpu).requires_grad_(False)
    twin, inputs, manager = copy.deepcopy(model), torch.randn(5, 32, device=gpu), OffloadManager(tensors)
    offloading = apply_offload_to_model(model, manager)
    graph = GraphedPass(model, inputs)
    for step in (lambda: None, manager.evict, offloading.undo):
        step()
        torch.testing.assert_close(graph(), twin(inputs))
        for one in (model, twin):
            one[3].weight.mul_(2)
        torch.testing.assert_close(graph(), twin(inputs))


def test_the_graphs_memory_is_counted_and_is_far_less_than_the_weights(gpu):
    model = nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(16))).to(gpu)
    apply_offload_to_model(model, OffloadManager(2))
    graph = GraphedPass(model, torch.randn(8, 2048, device=gpu))
    assert 2 * size(model[0]) <= graph.scratch_bytes() <= 4 * size(model[0])


class Odd(nn.Linear):
    def forward(self, inputs):
        if self.habit == "waits":
            inputs = inputs * inputs.max().item()
        else:
            self.weight.mul_(2)
        return super().forward(inputs)


@pytest.mark.parametrize(
    ("habit", "error", "words"),
    [("waits", HostWaits, "test_graph.py"), ("writes", ValueError, "changes its")],
)
def test_a_pass_that_no_graph_can_hold_is_refused(gpu, habit, error, words):
    model = Odd(8, 8).to(gpu).requires_grad_(False)
    model.habit = habit
    apply_offload_to_model(model, OffloadManager(4))
    with pytest.raises(error, match=words):
        GraphedPass(model, torch.randn(3, 8, device=gpu))


def test_inputs_on_the_host_are_refused():
    with pytest.raises(ValueError, match="tensors on a GPU"):
        GraphedPass(nn.Linear(2, 2), torch.zeros(2))


@pytest.mark.parametrize("graph", [True, False])
@pytest.mark.parametrize("method", ["resident", "pool"])
def test_a_row_says_whether_its_pass_was_a_graph(tmp_path, monkeypatch, device, method, graph):
    monkeypatch.setattr(recorder, "device", device)
    language_model("cpu").save_pretrained(tmp_path)
    row = offload(str(tmp_path), method, seq_len=9, pool_tensors=24, dtype="fp32", profile=False, graph=graph)
    assert row["cuda_graph"] == (graph and device == "cuda") and row["max_error"] < 1e-6
