import pytest
import torch
from frontends.torch.compiling import counted

from tensorweld.compiler import pipeline


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture
def builds(monkeypatch):
    return counted(monkeypatch, pipeline, "build")
