"""Compiles functions with the back end, and compares them with eager mode."""

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves


def leniently(function, dynamic=None, **options):
    return torch.compile(function, backend="tensorweld", fullgraph=True, dynamic=dynamic, options=options)


def strictly(function, dynamic=None, **options):
    return leniently(function, dynamic, strict=True, **options)


def assert_like_eager(function, *calls, **options):
    compiled = strictly(function, **options)
    for arguments in calls:
        results, expected = tree_leaves(compiled(*arguments)), tree_leaves(function(*arguments))
        assert_close(results, expected, check_stride=True)


def counted(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls
