"""How each contestant puts a row on the GPU. A call only queues its work, and `wait` sees it finished.

In a rehearsal there is no GPU: tensorweld has its simulator, and the others the CPU.
"""

import os
import tempfile
from functools import partial

import numpy as np

from benchmarks.gpu.transformer import Transformer


class Contestant:
    def runner_of(self, row):
        """Who runs the row in this one's name, if anyone can."""
        return self

    def tidy(self):
        """Gives back what the last row took."""


class Torch(Contestant):
    def __init__(self, is_rehearsal):
        import torch

        from benchmarks.programs import in_torch

        if not is_rehearsal and not torch.cuda.is_available():
            raise ImportError("this build of PyTorch finds no GPU")
        self.torch, self.programs, self.version = torch, in_torch, f"PyTorch {torch.__version__}"
        self.device = "cpu" if is_rehearsal else "cuda"

    def compile(self, function):
        return function

    def prepare(self, row, inputs):
        if isinstance(row, Transformer):
            return row.step(self.compile, self.device)
        tensors = (self.torch.from_numpy(array).to(self.device) for array in inputs)
        return partial(self.compile(row.function(self.programs)), *tensors)

    def wait(self, result):
        getattr(self.torch, self.device).synchronize()

    def to_host(self, result):
        return (result.float() if result.dtype == self.torch.bfloat16 else result).cpu().numpy()

    def tidy(self):
        self.torch.compiler.reset()
        self.torch.cuda.empty_cache()


class Inductor(Torch):
    """Specialised to each row's sizes, with empty caches."""

    def __init__(self, is_rehearsal):
        self._caches = tempfile.TemporaryDirectory()
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = self._caches.name
        super().__init__(is_rehearsal)

    def compile(self, function):
        return self.torch.compile(function, fullgraph=True, dynamic=False)


class TensorweldInTorch(Torch):
    def compile(self, function):
        from tensorweld.frontends.torch.backend import compile_graph

        options = {"device": "cuda-sim"} if self.device == "cpu" else {}
        return self.torch.compile(function, backend=compile_graph, fullgraph=True, dynamic=False, options=options)


class Tensorweld(Contestant):
    def __init__(self, is_rehearsal):
        os.environ |= {"TENSORWELD_CACHE_MB": "0", "CUDA_CACHE_DISABLE": "1"}  # The second is the driver's.
        import tensorweld as tw
        from benchmarks.programs import in_tensorweld

        self.tw, self.programs, self.version = tw, in_tensorweld, "tensorweld"
        self.device, self.is_rehearsal = "cuda-sim" if is_rehearsal else "cuda", is_rehearsal

    def runner_of(self, row):
        return TensorweldInTorch(self.is_rehearsal) if isinstance(row, Transformer) else self

    def prepare(self, row, inputs):
        arguments = self.tw.to_device([*inputs, *[self.tw.random.key(0)] * row.takes_key], self.device)
        return partial(self.tw.jit(row.function(self.programs), device=self.device), *arguments)

    def wait(self, result):
        result.synchronize()

    def to_host(self, result):
        return np.asarray(result)


class Xla(Contestant):
    def __init__(self, is_rehearsal):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        from benchmarks.programs import in_jax

        jax.config.update("jax_platforms", "cpu" if is_rehearsal else "cuda")
        jax.config.update("jax_default_matmul_precision", "highest")  # Its default is TF32.
        jax.devices()
        self.jax, self.programs, self.version = jax, in_jax, f"JAX {jax.__version__}"

    def runner_of(self, row):
        return None if isinstance(row, Transformer) else self

    def prepare(self, row, inputs):
        arguments = [*map(self.jax.numpy.array, inputs), *[self.jax.random.key(0)] * row.takes_key]
        return partial(self.jax.jit(row.function(self.programs)), *self.jax.block_until_ready(arguments))

    def wait(self, result):
        result.block_until_ready()

    def to_host(self, result):
        return np.asarray(result)


CONTESTANTS = {"tensorweld": Tensorweld, "eager": Torch, "inductor": Inductor, "xla": Xla}
