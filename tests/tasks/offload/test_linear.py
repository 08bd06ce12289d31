import random

import pytest
import torch
from torch import nn

from tasks.offload import ChunkedOffloadLinear


def test_it_matches_the_layer_for_any_shape(device, asynchronous):
    rng = random.Random(0)
    for _ in range(60):
        linear = nn.Linear(rng.randint(1, 9), rng.randint(1, 9), bias=rng.random() < 0.5, dtype=torch.float64)
        layer = ChunkedOffloadLinear(linear, rng.randint(1, 12), asynchronous=asynchronous, device=device)
        leading = [rng.randint(0, 7) for _ in range(rng.randint(0, 3))]
        inputs = torch.randn(linear.in_features, *leading, dtype=torch.float64).movedim(0, -1)
        inputs = inputs.to(rng.choice(["cpu", device]))
        with rng.choice([torch.no_grad, torch.inference_mode, torch.enable_grad])():
            outputs = layer(inputs)
        assert outputs.device == inputs.device
        torch.testing.assert_close(outputs.cpu(), linear(inputs.cpu()))


def test_gradients_match(device, asynchronous):
    linear, inputs = nn.Linear(5, 7), torch.randn(3, 11, 5, requires_grad=True)
    layer = ChunkedOffloadLinear(linear, 4, asynchronous=asynchronous, device=device)
    expected, found = (
        torch.autograd.grad(module(inputs).sin().sum(), [inputs, module.weight, module.bias])
        for module in (linear, layer)
    )
    torch.testing.assert_close(found, expected, check_device=False)


def test_it_shares_parameters_and_state_dict_with_the_layer(device):
    linear = nn.Linear(3, 4, device=device)
    layer = ChunkedOffloadLinear(linear, device=device)
    assert layer.weight is linear.weight and layer.state_dict().keys() == linear.state_dict().keys()


def test_the_predicted_memory_stops_growing_after_two_chunks():
    layer = ChunkedOffloadLinear(nn.Linear(10, 30, bias=False), 8, device="cpu")
    rows_held = [(layer.calculate_memory(rows) - 1200) / 160 for rows in (0, 5, 11, 16, 10**9)]
    assert rows_held == [0, 5, 11, 16, 16]
    assert layer.calculate_memory(1000, input_on_gpu=True) == 1200 + 1000 * 160


@pytest.mark.parametrize("chunk_size", [256, 1000])
def test_the_peak_is_flat_and_as_predicted(gpu, asynchronous, chunk_size):
    torch._C._cuda_clearCublasWorkspaces()
    before = torch.cuda.memory_allocated()
    linear = nn.Linear(4096, 12244, dtype=torch.float16, device=gpu).requires_grad_(False)
    layer, peaks = ChunkedOffloadLinear(linear, chunk_size, asynchronous=asynchronous), set()
    for length in (2048, 8191):
        inputs = torch.randn(length, 4096, dtype=torch.float16).pin_memory()
        torch.cuda.reset_peak_memory_stats()
        outputs = layer(inputs)
        peaks.add((torch.cuda.max_memory_allocated() - before) // 2**21)
        predicted = layer.calculate_memory(length)
        assert torch.cuda.max_memory_allocated() - before == pytest.approx(predicted, rel=0.05)
        torch.testing.assert_close(outputs, linear(inputs.cuda()).cpu(), atol=4e-3, rtol=4e-3)
    assert max(peaks) - min(peaks) <= 1


@pytest.mark.parametrize("widths", [(8192, 64), (64, 8192), (4096, 4096)], ids=["in", "out", "product"])
def test_overlap_changes_no_bit_whichever_stage_is_slowest(gpu, widths):
    linear = nn.Linear(*widths, device=gpu).requires_grad_(False)
    for _ in range(3):
        inputs = torch.randn(3000, widths[0], device=gpu).cpu().pin_memory()
        torch.cuda._sleep(10_000_000)
        overlapped = ChunkedOffloadLinear(linear, 256)(inputs).clone()
        assert torch.equal(overlapped, ChunkedOffloadLinear(linear, 256, asynchronous=False)(inputs))


def test_bad_input():
    layer = ChunkedOffloadLinear(nn.Linear(3, 4))
    for error, words, action in [
        (ValueError, r"must end in 3, but is \(2, 4\)", lambda: layer(torch.ones(2, 4))),
        (ValueError, "float64, but the layer", lambda: layer(torch.ones(3).double())),
        (ValueError, "chunk_size", lambda: ChunkedOffloadLinear(nn.Linear(3, 4), 0)),
        (ValueError, "rows", lambda: layer.calculate_memory(-1)),
        (TypeError, "not ReLU", lambda: ChunkedOffloadLinear(nn.ReLU())),
    ]:
        with pytest.raises(error, match=words):
            action()
