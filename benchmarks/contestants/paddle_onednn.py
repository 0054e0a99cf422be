"""Paddle Inference on oneDNN."""

from functools import partial

from benchmarks.contestants import paddle_inference

prepare = partial(paddle_inference.prepare, uses_onednn=True)
