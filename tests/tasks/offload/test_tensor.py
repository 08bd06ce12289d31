import copy
import io
from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional

from tasks.offload import OffloadedTensor, OffloadManager

MODES = {"grad": nullcontext, "no_grad": torch.no_grad, "inference": torch.inference_mode}
VIEWS = {
    "t": lambda x: x.t(),
    "T": lambda x: x.T,
    "slice": lambda x: x[1:, ::2],
    "row": lambda x: x[2],
    "reshape": lambda x: x.reshape(2, 12),
    "flatten": lambda x: x.flatten(),
    "contiguous": lambda x: x.contiguous(),
    "to": lambda x: x.to(x.dtype),
    "chunk": lambda x: x.chunk(2, 1)[1],
    "unbind": lambda x: x.unbind()[3],
    "diagonal": lambda x: x.diagonal(),
    "chain": lambda x: x.t()[1:].unsqueeze(0).narrow(2, 1, 2),
    "bits": lambda x: x.view(torch.int16),
    "detach": lambda x: x.detach(),
    "data": lambda x: x.data,
    "dropout_off": lambda x: functional.dropout(x, training=False),
    "imag_of_conj": lambda x: torch.view_as_complex(x.view(4, 3, 2)).conj().imag,
}


@pytest.fixture
def manager(device):
    return OffloadManager(2, device=device)


@pytest.fixture
def plain(device):
    return torch.randn(4, 6, device=device)


def test_it_looks_like_a_tensor_on_the_device_and_loads_on_use(manager, plain):
    tensor = OffloadedTensor(plain.cpu(), manager)
    assert (tensor.device, tensor.shape, tensor.dtype) == (plain.device, plain.shape, plain.dtype)
    assert not tensor.resident
    result = tensor @ tensor.t()
    assert type(result) is torch.Tensor and torch.equal(result, plain @ plain.t())
    assert tensor.resident


@pytest.mark.parametrize("made_in", ["grad", "inference"])
@pytest.mark.parametrize("mode", MODES)
def test_views_share_memory_through_eviction(manager, plain, mode, made_in):
    for name, view_of in VIEWS.items():
        with MODES[made_in]():
            expected, tensor = plain.clone(), OffloadedTensor(plain, manager)
        with MODES[mode]():
            view, expected_view = view_of(tensor), view_of(expected)
            assert isinstance(view, OffloadedTensor), name
            assert view.is_inference() == tensor.is_inference(), name
            assert not tensor.resident or name == "dropout_off", name
        with MODES["inference" if made_in == "inference" else mode]():
            view.add_(3), expected_view.add_(3)
            manager.evict()
            assert torch.equal(tensor, expected), name
            tensor.mul_(2), expected.mul_(2)
            manager.evict()
            assert torch.equal(view, expected_view), name


@pytest.mark.parametrize("mode", MODES)
def test_what_copies_a_plain_tensor_copies_this_one(manager, plain, mode):
    tensor = OffloadedTensor(plain, manager)
    with MODES[mode]():
        for copy_of in (lambda x: x.t().reshape(-1), lambda x: x.t().contiguous(), lambda x: x.double()):
            copied = copy_of(tensor)
            assert torch.equal(copied, copy_of(plain))
            copied.zero_()
        assert torch.equal(tensor.cpu(), plain.cpu())
        assert torch.equal(plain.view_as(tensor), plain)


@pytest.mark.parametrize("mode", MODES)
def test_every_kind_of_write_survives_eviction(manager, plain, mode):
    index = torch.tensor([0, 2], device=plain.device)
    writes = [
        lambda x: x.copy_(plain * 2),
        lambda x: x.copy_(plain.cpu() + 1),
        lambda x: x.__setitem__((index, 1), 5.0),
        lambda x: x.__setitem__(x > 1, -1.0),
        lambda x: torch.add(plain, x, out=x),
        lambda x: torch._foreach_mul_([x[0], x[1]], 3.0),
        lambda x: functional.batch_norm(plain, x[0], x[1], training=True),
        lambda x: x.t_()[0].fill_(7),
        lambda x: x.unsqueeze_(0).neg_(),
    ]
    tensor, expected = OffloadedTensor(plain, manager), plain.clone()
    for number, write in enumerate(writes):
        with MODES[mode]():
            write(tensor), write(expected)
        manager.evict()
        assert tensor.stride() == expected.stride() and torch.equal(tensor, expected), number
    assert tensor.add_(1) is tensor


def test_a_tensor_loaded_in_inference_mode_can_be_written_outside_it(manager, plain):
    tensor = OffloadedTensor(plain, manager)
    with torch.inference_mode():
        tensor.sum()
    tensor.add_(1)
    manager.evict()
    assert torch.equal(tensor, plain + 1)


def test_gradients_match_after_the_saved_tensors_were_evicted(manager, plain):
    gradients = []
    for weight in (plain.clone().requires_grad_(), OffloadedTensor(plain.clone().requires_grad_(), manager)):
        inputs = plain.flip(0).requires_grad_()
        loss = (functional.linear(inputs, weight).tanh() @ weight[:, 1:]).square().sum()
        manager.evict()
        loss.backward()
        gradients.append((weight.grad, inputs.grad))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_autograd_notices_a_write_to_a_saved_tensor(manager, plain):
    tensor = OffloadedTensor(plain, manager)
    loss = (plain.clone().requires_grad_() * tensor).sum()
    tensor[0].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4, 5)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.complex64])
def test_shapes_and_types(manager, device, shape, dtype):
    plain = (3 * torch.randn(shape, device=device)).to(dtype)
    if len(shape) == 4:
        plain = plain.contiguous(memory_format=torch.channels_last)
    tensor = OffloadedTensor(plain, manager)
    assert tensor.stride() == plain.stride()
    assert torch.equal(tensor, plain) and tensor.tolist() == plain.tolist()


def test_it_saves_copies_and_prints_its_latest_values(manager, plain):
    tensor = OffloadedTensor(plain, manager).fill_(4)
    file = io.BytesIO()
    torch.save({"w": tensor[1]}, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=True)["w"]
    assert type(loaded) is torch.Tensor and loaded.tolist() == [4] * 6
    twin = copy.deepcopy(tensor).add_(1)
    assert isinstance(twin, OffloadedTensor) and (twin[0, 0].item(), tensor[0, 0].item()) == (5, 4)
    assert "4." in repr(tensor) and tensor.numpy(force=True).sum() == 96


def test_assigning_data_replaces_the_values(manager, plain):
    tensor = OffloadedTensor(plain, manager)
    tensor.data = plain[:2].double()
    assert not tensor.resident and tensor.dtype == torch.float64 and torch.equal(tensor, plain[:2].double())


def test_tensors_of_two_managers_mix(manager, plain, device):
    other = OffloadManager(1, device=device)
    target = OffloadedTensor(plain, manager).add_(OffloadedTensor(plain, other))
    assert torch.equal(target, 2 * plain) and other.stats().loads == 1


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_what_cannot_work_says_why(manager, plain):
    tensor = OffloadedTensor(plain, manager)
    for error, words, action in [
        (RuntimeError, "memory is fixed", lambda: tensor.resize_(100)),
        (RuntimeError, "cannot resize", lambda: torch.cat([plain, plain], out=tensor)),
        (RuntimeError, "no fixed address", tensor.data_ptr),
        (TypeError, "force=True", tensor.numpy),
        (ValueError, "sparse_coo", lambda: OffloadedTensor(plain.to_sparse(), manager)),
        (ValueError, "on meta", lambda: OffloadedTensor(plain.to("meta"), manager)),
        (TypeError, "not a list", lambda: OffloadedTensor([1.0], manager)),
        (TypeError, "OffloadManager", lambda: OffloadedTensor(plain, "cuda")),
    ]:
        with pytest.raises(error, match=words):
            action()
