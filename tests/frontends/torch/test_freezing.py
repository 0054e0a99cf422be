"""Frozen weights are constants, and never stale."""

import io

import numpy as np
import pytest
import torch
from frontends.torch.compiling import strictly
from torch import nn
from torch.testing import assert_close

X = torch.linspace(-1, 1, 12).reshape(3, 4)


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()


def frozen(model):
    """The reference device is quicker to compile for, and takes constants in the same way."""
    return strictly(model, freeze=True, device="reference")


def parameter_counts(builds):
    return [len(graph.params) for _, graph, *_ in builds]


@torch.enable_grad()
def fused_step(model):
    model(X).square().sum().backward()
    torch.optim.Adam(model.parameters(), 0.1, fused=True).step()


def new_memory(model):
    """The allocator is likely to give the freed address again."""
    model[0].weight.data = torch.empty(0)
    model[0].weight.data = torch.randn(4, 4)


CHANGES = {
    "a fused step": fused_step,
    "batch statistics": lambda model: (model.train()(X), model.eval()),
    "data": lambda model: model[0].weight.data.mul_(2),
    "NumPy": lambda model: model[0].bias.detach().numpy().fill(3),
    "DLPack": lambda model: torch.from_dlpack(model[1].running_mean).add_(1),
    "new memory": new_memory,
    "a new parameter": lambda model: setattr(model[0], "bias", nn.Parameter(torch.randn(4))),
    "a state": lambda model: model.load_state_dict(network().state_dict()),
}


@torch.no_grad()
def test_every_change_is_seen_by_every_graph(builds):
    model = network()
    graphs = frozen(model), frozen(lambda x: model(x) * 1)
    for name, change in {"nothing": id, **CHANGES}.items():
        change(model)
        for each in graphs:
            assert_close(each(X), model(X), msg=name)
    assert parameter_counts(builds) == [1] * 2 * (len(CHANGES) + 1)


@torch.inference_mode()
def test_inference_tensors(builds):
    compiled = frozen(model := network())
    for _ in range(2):
        assert_close(compiled(X), model(X))
        model[0].weight.add_(1)
    assert parameter_counts(builds) == [1, 1]


@torch.no_grad()
def test_a_weight_that_can_change_unseen_is_not_frozen(builds):
    model, own = network(), np.ones(4, np.float32)
    model[1].running_var = torch.from_numpy(own)
    arrays = own, model[0].weight.detach().numpy(), np.from_dlpack(model[1].running_mean)
    compiled = frozen(model)
    for array in arrays:
        compiled(X)
        array += 1
        assert_close(compiled(X), model(X))
    assert parameter_counts(builds) == [1 + len(arrays)]


def test_reading_weights_does_not_compile_again(builds):
    compiled = frozen(model := network())
    loss = model(X).sum()
    loss.backward()
    with torch.no_grad():
        for _ in range(2):
            assert_close(compiled(X), model(X))
            torch.save(model.state_dict(), io.BytesIO())
    assert parameter_counts(builds) == [1]


@pytest.mark.parametrize("flagged", [torch.conj, torch._neg_view])
@torch.no_grad()
def test_a_lazy_weight(flagged, builds):
    model, z = nn.Linear(4, 4, bias=False), torch.randn(3, 4, dtype=torch.cfloat)
    model.weight = nn.Parameter(flagged(torch.randn(4, 4, dtype=torch.cfloat)))
    assert_close(frozen(model)(z), model(z))
    assert parameter_counts(builds) == [1]


@torch.no_grad()
def test_a_buffer_of_one_element_can_still_grow():
    model = network()
    model.register_buffer("scale", torch.ones(1))
    compiled = frozen(lambda x: model(x) * model.scale)
    compiled(X)
    model.scale.resize_(4).fill_(2)
    assert_close(compiled(X), model(X) * 2)
