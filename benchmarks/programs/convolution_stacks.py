"""ONNX models that are a few convolutions, with a ReLU after each, for images of any size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Layer:
    filters: int
    window: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    is_transposed: bool = False

    def __str__(self) -> str:
        settings = {"s": self.stride, "d": self.dilation, "g": self.groups}
        unusual = "".join(f" {name}{value}" for name, value in settings.items() if value > 1)
        return f"{self.filters} k{self.window}{unusual}{' T' * self.is_transposed}"

    @property
    def padding(self) -> int:
        return max(self.dilation * (self.window - 1) - self.is_transposed * (self.stride - 1), 0) // 2

    def side_after(self, side: int) -> int:
        spare = self.dilation * (self.window - 1) - 2 * self.padding
        return (side - 1) * self.stride + spare + 1 if self.is_transposed else (side - spare - 1) // self.stride + 1


@dataclass(frozen=True)
class Stack:
    shape: tuple[int, ...]  # The input's, with channels first.
    layers: tuple[Layer, ...]

    def __str__(self) -> str:
        same = len(self.layers) > 1 and len(set(self.layers)) == 1
        layers = f"{len(self.layers)} of {self.layers[0]}" if same else ", ".join(map(str, self.layers))
        return f"{'x'.join(map(str, self.shape))} to {layers}"

    def _weights(self) -> Iterator[tuple[Layer, tuple[int, ...], int]]:
        """Each layer, its weight's shape, and the number of places at which that is applied."""
        batch, channels, *sides = self.shape
        for layer in self.layers:
            after = [layer.side_after(side) for side in sides]
            many, few = (channels, layer.filters) if layer.is_transposed else (layer.filters, channels)
            places = batch * math.prod(sides if layer.is_transposed else after)
            yield layer, (many, few // layer.groups, *[layer.window] * len(sides)), places
            channels, sides = layer.filters, after

    @property
    def multiply_adds(self) -> int:
        return sum(math.prod(shape) * places for _, shape, places in self._weights())

    def serialised(self) -> bytes:
        from onnx import TensorProto, helper, numpy_helper

        generator, rank = np.random.default_rng(0), len(self.shape) - 2
        nodes, weights, x = [], [], "x"
        for number, (layer, shape, _) in enumerate(self._weights()):
            weight = generator.normal(0, math.sqrt(2 * layer.filters / math.prod(shape)), shape)
            for name, array in (("weight", weight), ("bias", generator.normal(0, 0.1, layer.filters))):
                weights.append(numpy_helper.from_array(array.astype(np.float32), f"{name}{number}"))
            nodes += [
                helper.make_node(
                    "ConvTranspose" if layer.is_transposed else "Conv",
                    [x, f"weight{number}", f"bias{number}"],
                    [f"sum{number}"],
                    kernel_shape=shape[2:],
                    strides=[layer.stride] * rank,
                    dilations=[layer.dilation] * rank,
                    pads=[layer.padding] * 2 * rank,
                    group=layer.groups,
                ),
                helper.make_node("Relu", [f"sum{number}"], [x := f"y{number}"]),
            ]
        sizes = ["batch", self.shape[1], *(f"side{axis}" for axis in range(rank))]
        ends = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, each) for name, each in (("x", sizes), (x, None))
        ]
        graph = helper.make_graph(nodes, "convolutions", ends[:1], ends[1:], weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
