"""`tw.load` of what `torch.export.save` writes."""

import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from frontends.torch.test_control import CASES, by_size, collatz, either
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import tensorweld as tw


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


@pytest.fixture
def saved(tmp_path):
    def save(module, arguments, sizes=None, keywords=None):
        if not isinstance(module, nn.Module):
            module, sizes = Function(module), sizes and (tuple(sizes),)
        program = torch.export.export(module.eval(), arguments, keywords, dynamic_shapes=sizes)
        torch.export.save(program, tmp_path / "model.pt2")
        return tmp_path / "model.pt2"

    return save


def run(model, *arguments):
    return model.run({port.name: np.asarray(each) for port, each in zip(model.inputs, arguments, strict=True)})


def assert_agrees(model, module, *arguments):
    with torch.no_grad():
        wanted = [torch.as_tensor(each) for each in tree_leaves(module(*arguments))]
    assert_close([torch.from_numpy(each) for each in run(model, *arguments)], wanted, rtol=1e-4, atol=1e-5)


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as archive:
        entries = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for each, data in entries.items():
            archive.writestr(each, change(data) if each.endswith(name) else data)
    return path


def test_one_program_serves_every_batch_and_length(saved):
    module = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = tw.load(saved(module, (torch.randn(3, 5, 16),), [{0: Dim("batch"), 1: Dim("length")}]))
    for shape in [(3, 5), (1, 1), (2, 40), (1, 7)]:
        assert_agrees(model, module, torch.randn(*shape, 16))
    assert model.compile_count == 1 and model.outputs[0].shape == model.inputs[0].shape


def test_a_convolutional_model_with_channels_last_weights(saved, tmp_path):
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    module = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.Linear(8, 2)).to(memory_format=torch.channels_last)
    module(torch.randn(4, 3, 16, 16))
    model = tw.load(saved(module, (torch.randn(2, 3, 16, 20),), [dict.fromkeys((0, 2, 3), Dim.AUTO)]))
    model.save(tmp_path / "model.twm")
    for shape in [(2, 3, 16, 20), (1, 3, 33, 12)]:
        assert_agrees(model, module, torch.randn(shape))
    assert_agrees(tw.load(tmp_path / "model.twm"), module, torch.randn(5, 3, 24, 24))


class Structured(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.constant = nn.Linear(4, 3), torch.randn(6)[1::2]
        self.tied = self.first
        self.register_buffer("offset", torch.randn(3), persistent=False)

    def forward(self, x, scale, *, more):
        with torch.no_grad():
            y = (self.tied(x) + self.constant * scale + self.offset).clamp(max=float("inf"))
        return {
            "parts": y.split([1, 2], 1),
            "best": tuple(y.max(1)),
            "count": x.shape[0],
            "q": more["q"].view(-1, 2) + y[:, 1:],
        }


def test_nested_arguments_and_derived_sizes(saved):
    module, batch = Structured(), Dim("batch", max=64)
    sizes = {"x": {0: batch}, "scale": None, "more": {"q": {0: 2 * batch}}}
    model = tw.load(saved(module, (torch.randn(5, 4), 3), sizes, {"more": {"q": torch.randn(10)}}))
    assert [port.name for port in model.inputs] == ["x", "more_q"]
    for rows in (5, 1, 64):
        assert_agrees(model, lambda x, q: module(x, 3, more={"q": q}), torch.randn(rows, 4), torch.randn(2 * rows))
    with pytest.raises(tw.ShapeError, match="more_q"):
        run(model, torch.randn(4, 4), torch.randn(2))
    with pytest.raises(tw.ShapeError, match="at most 64, got 65"):
        run(model, torch.randn(65, 4), torch.randn(130))


@pytest.mark.parametrize("test", [lambda size: size > 4, lambda size: size % 2 == 0], ids=["range", "guard"])
def test_sizes_for_which_the_export_does_not_hold_are_refused(saved, test):
    def function(x):
        return x + 1 if test(x.shape[0]) else x - 1

    model = tw.load(saved(function, (torch.randn(6),), [{0: Dim.AUTO}]))
    assert_agrees(model, function, torch.randn(8))
    with pytest.raises(tw.ShapeError):
        run(model, torch.randn(3))


@pytest.mark.parametrize("function", [either, collatz, by_size], ids=lambda each: each.__name__)
def test_control_flow(saved, function):
    example = CASES[function](3, 1)
    model = tw.load(saved(function, example, [{0: Dim.AUTO}, None][: len(example)]))
    for case in [(3, -1), (7, 1)]:
        assert_agrees(model, function, *CASES[function](*case))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0] * 2,
        lambda x: x.squeeze(),
        lambda x: x[: x.shape[0] // 2 + 1].t().reshape(-1),
        lambda x: torch.linalg.inv(x.t() @ x + torch.eye(3)),
        lambda x: torch.fft.rfft(x, dim=1) * 1j,
        lambda x: nn.functional.interpolate(x[None, None], scale_factor=2.0, mode="bilinear"),
        lambda x: x.clone().index_fill_(1, torch.tensor([1]), 2).add_(x),
    ],
)
def test_ops_whose_results_depend_on_sizes_or_data(saved, function):
    model = tw.load(saved(function, (torch.randn(6, 3),), [{0: Dim.AUTO}]))
    for rows in (6, 9, 4):
        assert_agrees(model, function, torch.randn(rows, 3))


def test_a_recurrent_layer(saved):
    module = nn.LSTM(4, 6, batch_first=True, bidirectional=True)
    assert_agrees(tw.load(saved(module, (torch.randn(2, 5, 4),))), module, torch.randn(2, 5, 4))


def test_an_integer_input_and_an_assertion(saved):
    def function(x, count):
        torch._check(x.sum().long().item() >= 0)
        return x.repeat(count)

    model = tw.load(saved(function, (torch.ones(3), 4), [None, Dim.DYNAMIC]))
    assert_agrees(model, function, torch.ones(3), 7)
    with pytest.raises(tw.ArgumentError, match="assertion"):
        run(model, -torch.ones(3), 2)


def test_what_cannot_run_is_named(saved):
    with pytest.raises(tw.UnsupportedError, match=r"aten.igamma.default: test_archives.py:\d+"):
        tw.load(saved(lambda x: torch.igamma(x, x), (torch.rand(3),)))
    with pytest.raises(tw.UnsupportedError, match="changes its inputs or its state"):
        tw.load(saved(lambda x: x.add_(1) * 2, (torch.rand(3),)))


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_in_an_archive_is_run(saved, tmp_path):
    module, mark = nn.Linear(2, 2), tmp_path / "mark"

    def changed(name, change):
        return rewritten(saved(module, (torch.randn(3, 2),), [{0: Dim("batch")}]), name, change)

    def with_guard(data):
        return json.dumps(json.loads(data) | {"guards_code": [f"open({str(mark)!r}, 'w')"]})

    assert_agrees(tw.load(changed("model.pt", lambda _: pickle.dumps(Toucher(mark)))), module, torch.randn(3, 2))
    for name, change, message in [
        ("config.json", lambda data: data.replace(b'"use_pickle": false', b'"use_pickle": true'), "never opened"),
        ("model.json", lambda data: data.replace(b"aten.linear.default", b"aten.save.default"), "aten.save"),
        ("model.json", with_guard, "expression"),
    ]:
        with pytest.raises(tw.UnsupportedError, match=message):
            tw.load(changed(name, change))
    assert not mark.exists()


def test_other_files_of_pytorch_and_damaged_ones(saved, tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "weights.pt")
    with pytest.raises(tw.FileFormatError, match="a checkpoint"):
        tw.load(tmp_path / "weights.pt")
    path = rewritten(saved(nn.Linear(2, 2), (torch.randn(3, 2),)), "weight_0", lambda data: data[:-4])
    for data in (path.read_bytes(), path.read_bytes()[:500]):
        path.write_bytes(data)
        with pytest.raises(tw.FileFormatError, match="damaged"):
            tw.load(path)
