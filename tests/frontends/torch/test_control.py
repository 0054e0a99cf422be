"""`torch.cond` and `torch.while_loop`, and the reports on compiled modules."""

import pytest
import torch
from frontends.torch.compiling import assert_like_eager, leniently, strictly
from torch.testing import assert_close

import tensorweld.torch
from tensorweld import FallbackWarning


def either(x, w):
    return torch.cond(x.sum() > 0, lambda x, w: (x @ w).relu(), lambda x, w: (x.sin() @ w) * 2, (x, w)) + 1


def collatz(x):
    def step(count, x):
        return count + 1, torch.where(x == 1, x, torch.where(x % 2 == 0, x // 2, 3 * x + 1))

    return torch.while_loop(lambda count, x: (x != 1).any(), step, (torch.zeros((), dtype=torch.int64), x))


def counted_in_python(x):
    count, y = torch.while_loop(lambda i, y: i < x.shape[0], lambda i, y: (i + 1, y * 0.5 + x), (0, x + 1))
    return y * count


def nested(x):
    def step(i, y):
        return i + 1, torch.cond(i % 2 == 0, lambda y: y.cos(), lambda y: y * torch.tensor([2.0, 3.0]), (y,))

    return torch.while_loop(lambda i, y: i < 5, step, (torch.tensor(0), x))[1]


def by_size(x):
    return torch.cond(x.shape[0] > 4, lambda x: x.cumsum(0), lambda x: x.flip(0), (x,))


CASES = {
    either: lambda rows, sign: (sign * torch.rand(rows, 4), torch.randn(4, 3)),
    collatz: lambda rows, sign: (torch.arange(rows) * (sign > 0) + 1,),
    counted_in_python: lambda rows, sign: (torch.randn(rows),),
    nested: lambda rows, sign: (torch.randn(rows, 2),),
    by_size: lambda rows, sign: (torch.randn(rows, 2),),
}


@pytest.mark.parametrize("function", CASES, ids=lambda each: each.__name__)
def test_control_flow_compiles_strictly(function):
    assert_like_eager(function, *(CASES[function](*each) for each in [(3, 1), (3, -1), (7, 1), (5, -1)]))


@pytest.mark.parametrize("sign", [1, -1])
def test_gradients_take_the_same_side(sign):
    arguments = [each.requires_grad_() for each in CASES[either](3, sign)]
    found, wanted = (torch.autograd.grad(each(*arguments).sum(), arguments) for each in (strictly(either), either))
    assert_close(found, wanted)


def test_each_iteration_draws_anew():
    def rows(x):
        def step(i, x):
            return i + 1, torch.cat([x[1:], torch.rand(1, 8)])

        return torch.while_loop(lambda i, x: i < 4, step, (torch.tensor(0), x))[1]

    assert len(strictly(rows)(torch.zeros(4, 8)).unique()) == 32


def test_a_branch_with_an_op_that_is_lacking_runs_in_pytorch(monkeypatch):
    monkeypatch.setattr("tensorweld.frontends.torch.fallbacks._warned_about", set())

    def function(x):
        return torch.cond(x.sum() > 0, lambda x: torch.igamma(x, x), lambda x: x + 1, (x * 2,)) - 1

    x = torch.rand(5)
    with pytest.warns(FallbackWarning, match="where it uses aten.igamma"):
        assert_close(leniently(function)(x), function(x))


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.recurrent = torch.nn.Linear(4, 8), torch.nn.LSTM(8, 8)

    def remember(self, x):
        return self.recurrent(x)[0]

    def forward(self, x):
        y = self.remember(self.first(x).relu()).exp()
        return torch.igamma(y, y).tanh()


@pytest.mark.filterwarnings("ignore::tensorweld.FallbackWarning")
def test_reports_name_kernels_fallbacks_and_eager_ops():
    fast, x = torch.compile(Mixed(), backend="tensorweld"), torch.randn(5, 2, 4)
    with torch.no_grad():
        explanation, profile = tensorweld.torch.explain(fast, x), tensorweld.torch.profile(fast, x)
    assert [each.kind for each in explanation.kernels] == ["matmul", "elementwise", "elementwise"]
    assert [each.partition(":")[0] for each in explanation.fallbacks] == ["aten.igamma.default (test_control.py"]
    assert explanation.eager["aten.lstm"] == 1 and "aten.lstm x1" in explanation and "LSTM" in explanation
    assert [each.kernel for each in profile.kernels] == list(explanation.kernels)
    assert list(profile.fallbacks) == ["aten.igamma"] and profile.eager["aten.lstm"] > 0


def test_a_report_covers_the_backward_pass():
    fast, x = strictly(torch.nn.Linear(4, 3)), torch.randn(5, 4, requires_grad=True)
    explanation = tensorweld.torch.explain(lambda: fast(x).sum().backward())
    assert sum(each.kind == "matmul" for each in explanation.kernels) == 3 and not explanation.fallbacks
