"""`torch.compile(..., backend="tensorweld")` behaves as eager mode does."""

import copy
import gc
import warnings
import weakref

import pytest
import torch
from frontends.torch.compiling import assert_like_eager, counted, strictly
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import tensorweld as tw
from tensorweld.backends.cpu.link import kernels
from tensorweld.frontends.torch import fallbacks
from tensorweld.frontends.torch.tensors import as_array

# Sizes


def test_symbolic_sizes_need_one_program(builds):
    def function(x, y):
        joined = torch.cat([x[:, 1:], y], 1).reshape(x.shape[0] * 2, -1)
        return joined.softmax(-1) / x.shape[1] ** 0.5, torch.arange(x.shape[0]) * y.shape[1], x.shape[1] + 1

    calls = [(torch.randn(n, m), torch.randn(n, m + 3)) for n, m in ((3, 5), (4, 9), (7, 4))]
    assert_like_eager(function, *calls, dynamic=True)
    assert len(builds) == 1


def test_a_literal_is_not_taken_for_the_size_that_it_equals():
    assert_like_eager(lambda x: x[:4].sum(0) / 4, (torch.randn(4, 3),), (torch.randn(6, 3),), (torch.randn(9, 3),))


def test_a_static_graph_at_new_sizes_reuses_its_kernels(monkeypatch):
    model = nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.LayerNorm(48), nn.Linear(48, 16)).requires_grad_(False)
    compiled, generated = strictly(model, dynamic=False), counted(monkeypatch, kernels, "generate_kernel")
    for rows in (40, 70, 100):
        generated.clear()
        assert_close(compiled(x := torch.randn(rows, 32)), model(x))
        assert rows == 40 or not generated


def test_python_numbers_as_arguments():
    assert_like_eager(lambda x, n, scale: x[:n] * scale + n, *((torch.randn(9), n, n / 3) for n in (2, 5, 7)))


def test_sizes_that_depend_on_data():
    def function(x):
        chosen = x[x > 0]
        return chosen.cumsum(0), x.nonzero().shape[0] + chosen.sum(), torch.ones(int((x < 0).sum().item()))

    assert_like_eager(function, (torch.randn(4, 5),), (-torch.rand(4, 5),))


# Memory


STRIDED = {
    "transposed": lambda x: x.mT,
    "stepped": lambda x: x[:, ::2, 1:],
    "expanded": lambda x: x[:1].expand(3, -1, -1, -1),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
}


@pytest.mark.parametrize("layout", STRIDED)
def test_any_strides_go_in_without_a_copy_and_come_out_as_in_eager_mode(layout, device):
    x = STRIDED[layout](torch.randn(2, 4, 5, 6))
    assert as_array(x).ctypes.data == x.data_ptr()
    assert_like_eager(lambda x: (x.sin() + 1, x.sum(2), x.exp().permute(2, 0, 3, 1)[1:]), (x,), device=device)


def test_a_convolution_keeps_channels_last():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2)).to(memory_format=torch.channels_last)
    assert_like_eager(model, (torch.randn(2, 3, 9, 9).contiguous(memory_format=torch.channels_last),))


def test_views_share_memory_as_in_eager_mode():
    def function(x):
        y = x * 2
        return x[1:].T, y, y[0], x.clone()

    x = torch.randn(3, 4)
    of_input, y, row, clone = strictly(function)(x)
    assert (of_input.data_ptr(), row.data_ptr()) == (x[1:].data_ptr(), y.data_ptr())
    assert clone.data_ptr() != x.data_ptr()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_result_may_be_changed_in_place(dtype):
    x = torch.ones(3, 4, dtype=dtype, requires_grad=True)
    strictly(lambda x: x.T * 2)(x).mul_(3).sum().backward()
    assert x.grad.unique().tolist() == [6]


def test_an_argument_stays_resizable_and_is_not_kept():
    x = torch.ones(3)
    strictly(torch.sin)(x)
    x.resize_(1000)
    x, reference = None, weakref.ref(x)
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[1:, ::2]])
def test_inputs_are_mutated(view, device):
    def function(x, rows):
        before = x * 1
        x[0].add_(5)
        x.index_add_(0, rows, x[:2] * 2)
        return before, x.sum()

    ours, rows = torch.randn(5, 6), torch.tensor([2, 2])
    theirs, version = ours.clone(), ours._version
    assert_close(strictly(function, device=device)(view(ours), rows), function(view(theirs), rows))
    assert_close(ours, theirs)
    assert ours._version > version


# Dtypes


def test_complex_numbers_and_their_gradients():
    def function(z, w):
        return (z * w.conj()).exp() @ w.mH + torch.view_as_real(w).sum() + z.abs().mean()

    z, w = (torch.randn(3, 3, dtype=torch.complex64, requires_grad=True) for _ in range(2))
    for arguments in ((z, w), (z.conj(), w)):
        results = strictly(function)(*arguments), function(*arguments)
        assert_close(
            *((each, *torch.autograd.grad(each.abs().sum(), (z, w))) for each in results), rtol=1e-4, atol=1e-4
        )


def test_bfloat16():
    model = nn.Sequential(nn.Linear(16, 32), nn.SiLU(), nn.LayerNorm(32)).bfloat16()
    x = torch.randn(5, 16).bfloat16()
    assert_close(strictly(model)(x), model(x), rtol=0.02, atol=0.02)
    assert_like_eager(lambda x: (x * 0.1, x + x.T[0, 0].float(), x.float().sum(0), x > 0.3), (x,))


def test_autocast():
    model, x = nn.Sequential(nn.Linear(16, 8), nn.Softmax(-1)), torch.randn(5, 16)
    with torch.autocast("cpu"):
        assert_close(strictly(model)(x), model(x), rtol=0.02, atol=0.01)


# Training


def assert_trains_like_eager(model, batches, optimizer=torch.optim.SGD, **options):
    twin = copy.deepcopy(model)
    for own, forward in ((model, strictly(model, **options)), (twin, twin)):
        step = optimizer(own.parameters(), 0.05)
        for batch in batches:
            step.zero_grad()
            forward(batch).sin().mean().backward()
            step.step()
    assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)
    return twin


def test_a_convolutional_network_with_batch_statistics():
    layers = (
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(8, 4, 3, 2),
    )
    model = nn.Sequential(*layers, nn.AvgPool2d(2), nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d((2, 3)))
    assert_trains_like_eager(model, [torch.randn(n, 3, 10, 12) for n in (4, 4, 3)])
    assert model[1].num_batches_tracked == 3


def test_a_transformer_layer_at_several_lengths(device):
    model = nn.TransformerEncoderLayer(16, 2, 24, dropout=0, activation="gelu", batch_first=True)
    assert_trains_like_eager(model, [torch.randn(3, n, 16) for n in (5, 7)], dynamic=True, device=device)


class _Bag(nn.Module):
    def __init__(self, padding):
        super().__init__()
        self.table = nn.Embedding(30, 4, padding, sparse=True)

    def forward(self, ids):
        return self.table(ids).sum(1) * self.table(ids[:, 0])


@pytest.mark.parametrize("padding", [None, 0, -1])
def test_a_sparse_embedding_has_a_sparse_gradient(padding):
    model, batches = _Bag(padding), [torch.tensor([[3, 0, 3, 29], [7, 1, 29, 0]]), torch.randint(30, (5, 3))]
    twin = assert_trains_like_eager(model, batches, torch.optim.SparseAdam)
    assert model.table.weight.grad.is_sparse
    assert_close(model.table.weight.grad.coalesce(), twin.table.weight.grad.coalesce())


def test_manual_seed_repeats_a_run_and_the_backward_pass_sees_the_same_mask():
    compiled = strictly(lambda x: (functional.dropout(x, 0.25), torch.rand_like(x), torch.rand_like(x)))

    def run(seed):
        torch.manual_seed(seed)
        dropped, *draws = compiled(x := torch.ones(100, 100, requires_grad=True))
        dropped.sum().backward()
        assert_close(x.grad, dropped)
        assert abs((dropped == 0).float().mean() - 0.25) < 0.02
        assert not torch.equal(*draws)
        return dropped

    assert torch.equal(run(1), run(1))
    assert not torch.equal(run(1), run(2))
    assert not torch.equal(*(compiled(torch.ones(100, 100, requires_grad=True))[0] for _ in range(2)))


def test_activation_checkpointing():
    class Checkpointed(nn.Linear):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(
                lambda x: nn.Linear.forward(self, x).tanh(), x, use_reentrant=False
            )

    assert_trains_like_eager(Checkpointed(6, 6), [torch.randn(4, 6)])


# Weights


def small_network():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(72, 20))
    model(torch.randn(4, 3, 5, 5))
    return model.eval()


@torch.no_grad()
def test_a_change_to_a_weight_is_always_seen(builds):
    model, x = small_network(), torch.randn(2, 3, 5, 5)
    compiled = strictly(model)
    for parameter in (*model.parameters(), model[1].running_var):
        compiled(x)
        parameter.data.mul_(1.5)  # Not even the version counter notices this.
        assert_close(compiled(x), model(x))
    assert len(builds) == 1


@torch.no_grad()
def test_frozen_weights_are_constants_of_their_own_module(builds):
    models, x = [small_network(), small_network()], torch.randn(2, 3, 5, 5)
    compiled = [strictly(each, freeze=True) for each in models]
    for frozen, model in [*zip(compiled, models)] * 2:
        assert_close(frozen(x), model(x))
    assert [len(graph.params) for _, graph, *_ in builds] == [1, 1]
    models[0].load_state_dict(models[1].state_dict())
    assert_close(compiled[0](x), models[1](x))


def test_freezing_leaves_training_alone():
    assert_trains_like_eager(nn.Linear(4, 3), [torch.randn(5, 4)] * 2, freeze=True)


# Ops that we lack


def with_missing_ops(x):
    y = torch.linalg.matrix_exp(-x @ x.T)
    return (torch.linalg.matrix_exp(y * 2).T + torch.special.bessel_j0(x)).sum(0)


def test_a_missing_op_runs_in_pytorch_with_one_warning(monkeypatch):
    monkeypatch.setattr(fallbacks, "_warned_about", set())
    compiled = torch.compile(with_missing_ops, backend="tensorweld", fullgraph=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in (3, 4, 5):
            assert_close(compiled(x := torch.randn(size, size)), with_missing_ops(x), rtol=1e-3, atol=1e-3)
    messages = sorted(str(each.message) for each in caught if each.category is tw.FallbackWarning)
    assert [each.split()[3] for each in messages] == [
        "aten.linalg_matrix_exp.default",
        "aten.special_bessel_j0.default",
    ]
    assert "test_backend.py:" in messages[0]


def test_strict_mode_lists_the_missing_ops():
    with pytest.raises(Exception, match=r"(?s)linalg_matrix_exp.default: test_backend.py:\d+ and 1 more.*bessel_j0"):
        strictly(with_missing_ops)(torch.randn(3, 3))


@pytest.mark.filterwarnings("ignore::tensorweld.FallbackWarning")
def test_a_dtype_that_we_lack_and_a_custom_op():
    @torch.library.custom_op("tensorweld_tests::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)

    def function(x):
        x.add_(1)
        return twice((x + 1).to(torch.float8_e4m3fn).float()[1:]) - 1

    ours, theirs = torch.arange(5.0), torch.arange(5.0)
    assert_close(
        (torch.compile(function, backend="tensorweld", fullgraph=True)(ours), ours), (function(theirs), theirs)
    )


# Errors


def test_a_bad_index_names_the_users_line():
    with pytest.raises(IndexError, match=r"test_backend.py:\d+ \(aten.index.Tensor\): index 7 is out of range"):
        strictly(lambda x, index: x[index])(torch.ones(3), torch.tensor([1, 7]))


@pytest.mark.parametrize(
    ("options", "message"), [({"frozen": True}, "got 'frozen'"), ({"freeze": "no"}, "to be a bool")]
)
def test_a_bad_option(options, message):
    with pytest.raises(Exception, match=message):
        strictly(torch.sin, **options)(torch.ones(3))
