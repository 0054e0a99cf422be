"""Graphs on the CUDA back end, and the attention ops that PyTorch picks only for CUDA tensors."""

import copy

import pytest
import torch
from torch import nn
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn import functional
from torch.testing import assert_close

from tensorweld.frontends.torch.assembly import assemble
from tensorweld.frontends.torch.settings import Settings
from tensorweld.runtime.dispatch import Dispatcher

aten = torch.ops.aten


def strictly(function, **options):
    return torch.compile(function, backend="tensorweld", fullgraph=True, options={"strict": True, **options})


def assert_trains_like_eager(model, x, **options):
    twin = copy.deepcopy(model)
    result, expected = strictly(twin, **options)(x), model(x)
    assert_close(result, expected, rtol=1e-4, atol=1e-4)
    cotangent = torch.randn_like(expected)
    for each in (result, expected):
        each.backward(cotangent)
    gradients = ([parameter.grad for parameter in each.parameters()] for each in (twin, model))
    assert_close(*gradients, rtol=1e-3, atol=1e-3)
    assert_close(list(twin.buffers()), list(model.buffers()))


MODELS = {
    "encoder": (lambda: nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True), (2, 5, 16)),
    "images": (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)), (2, 3, 8, 8)),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_with_tensors_on_the_host(name, gpu):
    make, shape = MODELS[name]
    assert_trains_like_eager(make(), torch.randn(shape), device=gpu)


@pytest.mark.parametrize("name", MODELS)
def test_inference_with_cuda_tensors(name, gpu, monkeypatch):
    if gpu != "cuda" or not torch.cuda.is_available():
        pytest.skip("needs --device cuda, and PyTorch's CUDA build")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    make, shape = MODELS[name]
    model, x = make().cuda().eval(), torch.randn(shape, device="cuda")
    with torch.no_grad():
        assert_close(strictly(model)(x), model(x), rtol=1e-4, atol=1e-4)


# PyTorch cannot run these on a CPU, but traces them there. Each comes with the diagonal of its causal mask.
ATTENTIONS = {
    "flash": (lambda *qkv: aten._scaled_dot_product_flash_attention(*qkv, 0.0, True), 3),
    "efficient": (lambda *qkv: aten._scaled_dot_product_efficient_attention(*qkv, None, False, 0.0, True), 0),
    "cudnn": (lambda *qkv: aten._scaled_dot_product_cudnn_attention(*qkv, None, False, 0.0, True), 0),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_causal_attention_with_more_keys_than_queries(name):
    attention, diagonal = ATTENTIONS[name]
    query, key, value = (torch.randn(2, 3, length, 8) for length in (4, 7, 7))
    expected = functional.scaled_dot_product_attention(query, key, value, torch.ones(4, 7).bool().tril(diagonal))
    assert_close(strictly(lambda *qkv: attention(*qkv)[0])(query, key, value), expected)


def pieces_for(function, *devices):
    """Tracing needs no GPU. Gives the device of each piece, and the ops that are left to PyTorch."""
    made, start = [], Dispatcher.__init__
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        module = make_fx(function, tracing_mode="fake")(*(torch.empty(3, device=each) for each in devices))
    with pytest.MonkeyPatch.context() as patch, tracing(TracingContext(mode)):
        patch.setattr(Dispatcher, "__init__", lambda *given: made.append(given[2].device) or start(*given))
        return made, assemble(module, Settings(), ()).meta["fallbacks"]


def test_a_piece_is_for_the_gpu_of_its_tensors():
    assert pieces_for(lambda x: x.sin() * 2, "cuda:3") == (["cuda:3"], [])


@pytest.mark.filterwarnings("ignore::tensorweld.FallbackWarning")
def test_ops_on_a_second_gpu_are_left_to_pytorch():
    devices, fallbacks = pieces_for(lambda x, y: (x.sin(), y.cos()), "cuda:1", "cuda:0")
    assert set(devices) == {"cuda:1"}
    assert [each.partition(" ")[0] for each in fallbacks] == ["aten.cos.default"]
