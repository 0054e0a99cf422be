"""How each contestant puts a row on the GPU. A call only queues its work, and `wait` sees it finished."""

import os
import tempfile
from functools import partial

import numpy as np


class Tensorweld:
    def __init__(self):
        import tensorweld as tw
        from benchmarks.programs import in_tensorweld

        self.tw, self.programs, self.version = tw, in_tensorweld, "tensorweld"

    def prepare(self, row, inputs):
        arguments = self.tw.to_device([*inputs, *[self.tw.random.key(0)] * row.takes_key])
        return partial(self.tw.jit(row.function(self.programs), device="cuda"), *arguments)

    def wait(self, result):
        result.synchronize()

    def to_host(self, result):
        return np.asarray(result)


class Torch:
    def __init__(self):
        import torch

        from benchmarks.programs import in_torch

        self.torch, self.programs, self.version = torch, in_torch, f"PyTorch {torch.__version__}"

    def function(self, row):
        return row.function(self.programs)

    def prepare(self, row, inputs):
        return partial(self.function(row), *(self.torch.from_numpy(array).cuda() for array in inputs))

    def wait(self, result):
        self.torch.cuda.synchronize()

    def to_host(self, result):
        return result.cpu().numpy()


class Inductor(Torch):
    """Specialised to each row's sizes, with empty caches."""

    def __init__(self):
        self._caches = tempfile.TemporaryDirectory()
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = self._caches.name
        super().__init__()
        self.torch._dynamo.config.recompile_limit = 64  # Rows share functions.

    def function(self, row):
        return self.torch.compile(super().function(row), fullgraph=True, dynamic=False)


class Xla:
    def __init__(self):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        from benchmarks.programs import in_jax

        jax.config.update("jax_platforms", "cuda")
        jax.config.update("jax_default_matmul_precision", "highest")  # Its default is TF32.
        self.jax, self.programs, self.version = jax, in_jax, f"JAX {jax.__version__}"

    def prepare(self, row, inputs):
        arguments = [*map(self.jax.numpy.array, inputs), *[self.jax.random.key(0)] * row.takes_key]
        return partial(self.jax.jit(row.function(self.programs)), *self.jax.block_until_ready(arguments))

    def wait(self, result):
        result.block_until_ready()

    def to_host(self, result):
        return np.asarray(result)


CONTESTANTS = {"tensorweld": Tensorweld, "eager": Torch, "inductor": Inductor, "xla": Xla}
