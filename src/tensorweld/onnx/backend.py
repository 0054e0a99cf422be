"""ONNX's standard backend interface. Both this module and its class can be given to `onnx.backend.test`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from tensorweld.frontends.onnx.table import OPSETS
from tensorweld.onnx import providers
from tensorweld.onnx.options import SessionOptions
from tensorweld.onnx.session import InferenceSession
from tensorweld.support.errors import ArgumentError, UnsupportedError

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]

_PROVIDERS = {"CPU": providers.CPU, "CUDA": providers.CUDA}


class BackendRep(base.BackendRep):
    """A model that is ready to run many times."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [port.name for port in session.model.inputs]
        self._outputs = base.namedtupledict("Outputs", [port.name for port in session.model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. The outputs go by position or by name."""
        return self._outputs(*self.session.run(None, _by_name(self._input_names, inputs)))


class Backend(base.Backend):
    """Keyword arguments that it does not know are ignored, since the standard's runner passes its own."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        parts = re.fullmatch(r"(CPU)(?::0)?|(CUDA)(?::[0-9]+)?", device)
        return parts is not None and providers.is_available(_PROVIDERS[parts[1] or parts[2]])

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Imports the model, but does not compile it."""
        try:
            cls.prepare(model, device, **kwargs)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto | str | bytes, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(
                f"expected a device among {list(filter(cls.supports_device, _PROVIDERS))}, got {device!r}"
            )
        options = SessionOptions(intra_op_num_threads=kwargs.get("intra_op_num_threads", 0))
        kind, _, number = device.partition(":")
        return BackendRep(InferenceSession(model, options, [(_PROVIDERS[kind], {"device_id": number or 0})]))

    @classmethod
    def run_model(
        cls, model: ModelProto | str | bytes, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """In the newest opset, unless `opset_version` names another. The outputs' types are inferred."""
        arrays = {name: np.asarray(item) for name, item in _by_name(list(filter(None, node.input)), inputs).items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        versions = {node.domain: 1, "": kwargs.get("opset_version", min(OPSETS[-1], defs.onnx_opset_version()))}
        imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        model = helper.make_model(helper.make_graph([node], node.op_type, ports, outputs), opset_imports=imports)
        return cls.run_model(model, arrays, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(listed) != len(names):
        raise ArgumentError(f"expected an array for each of the inputs {list(names)}, got {len(listed)}")
    return dict(zip(names, listed))


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
