"""Optimizers: `state = opt.init(params)`, then `params, state = opt.update(params, grads, state)`."""

from tensorweld.training.optimizer import Optimizer
from tensorweld.training.rules import adam, adamw, sgd

__all__ = ["Optimizer", "adam", "adamw", "sgd"]
