"""ResNet-50 in PyTorch, built around the weights of `microsoft/resnet-50`, so that exporting it needs no more."""

from collections.abc import Mapping

import torch
from torch import nn

Weights = Mapping[str, torch.Tensor]

BLOCKS_PER_STAGE = (3, 4, 6, 3)


def _load(module: nn.Module, weights: Weights, prefix: str) -> nn.Module:
    module.load_state_dict({name: weights[f"{prefix}.{name}"] for name in module.state_dict()})
    return module


def _normalised_conv(weights: Weights, prefix: str, stride: int = 1) -> nn.Module:
    filters, channels, size, _ = weights[f"{prefix}.convolution.weight"].shape
    return nn.Sequential(
        _load(nn.Conv2d(channels, filters, size, stride, size // 2, bias=False), weights, f"{prefix}.convolution"),
        _load(nn.BatchNorm2d(filters), weights, f"{prefix}.normalization"),
    )


class Bottleneck(nn.Module):
    def __init__(self, weights: Weights, prefix: str, stride: int) -> None:
        super().__init__()
        self.narrow = _normalised_conv(weights, f"{prefix}.layer.0")
        self.mix = _normalised_conv(weights, f"{prefix}.layer.1", stride)
        self.widen = _normalised_conv(weights, f"{prefix}.layer.2")
        projects = f"{prefix}.shortcut.convolution.weight" in weights
        self.shortcut = _normalised_conv(weights, f"{prefix}.shortcut", stride) if projects else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.widen(self.mix(self.narrow(x).relu()).relu()) + self.shortcut(x)).relu()


class ResNet50(nn.Sequential):
    def __init__(self, weights: Weights) -> None:
        blocks = [
            Bottleneck(weights, f"resnet.encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1)
            for stage, count in enumerate(BLOCKS_PER_STAGE)
            for block in range(count)
        ]
        super().__init__(
            _normalised_conv(weights, "resnet.embedder.embedder", 2),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
            *blocks,
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            _load(nn.Linear(2048, 1000), weights, "classifier.1"),
        )
