"""The update rules. Each follows the optimizer of the same name in PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorweld.support.errors import ArgumentError
from tensorweld.training.optimizer import LearningRate, Number, Optimizer, Step, check_setting, is_used


@dataclass(frozen=True)
class _GradientDescent(Optimizer):
    momentum: Number
    nesterov: bool
    _has_momentum: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_setting("momentum", self.momentum, below=1)
        object.__setattr__(self, "_has_momentum", is_used(self.momentum))
        if self.nesterov and not self._has_momentum:
            raise ArgumentError("nesterov=True needs a momentum above 0")

    @property
    def _moment_names(self) -> tuple[str, ...]:
        return ("velocity",) if self._has_momentum else ()

    @property
    def _skips_absent_rows(self) -> bool:
        return self.lazy or not (self._has_momentum or self._decays)

    def _advance(self, step: Step, gradient: Any, weights: Any, *moments: Any) -> Sequence[Any]:
        if self._decays:
            gradient = gradient + step.factor(self.weight_decay) * weights
        if not moments:
            return [weights - step.factor(step.lr) * gradient]
        momentum = step.factor(self.momentum)
        velocity = momentum * moments[0] + gradient
        direction = gradient + momentum * velocity if self.nesterov else velocity
        return weights - step.factor(step.lr) * direction, velocity


@dataclass(frozen=True)
class _Adam(Optimizer):
    beta1: Number
    beta2: Number
    eps: Number
    decouples_decay: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        check_setting("beta1", self.beta1, below=1)
        check_setting("beta2", self.beta2, below=1)
        check_setting("eps", self.eps)

    @property
    def _moment_names(self) -> tuple[str, ...]:
        return "mean", "mean_square"

    def _advance(self, step: Step, gradient: Any, weights: Any, *moments: Any) -> Sequence[Any]:
        mean, mean_square = moments
        if self._decays and self.decouples_decay:
            weights = weights * step.factor(1 - step.lr * self.weight_decay)
        elif self._decays:
            gradient = gradient + step.factor(self.weight_decay) * weights
        mean = step.factor(self.beta1) * mean + step.factor(1 - self.beta1) * gradient
        mean_square = step.factor(self.beta2) * mean_square + step.factor(1 - self.beta2) * (gradient * gradient)
        # Both bias corrections are moved onto scalars, which leaves one root and one division for each element.
        root_correction = np.sqrt(1 - self.beta2**step.count)
        rate = step.factor(step.lr * root_correction / (1 - self.beta1**step.count))
        spread = np.sqrt(mean_square) + step.factor(self.eps * root_correction)
        return weights - rate * mean / spread, mean, mean_square


def sgd(
    lr: LearningRate, momentum: Number = 0.0, *, nesterov: bool = False, weight_decay: Number = 0.0, lazy: bool = False
) -> Optimizer:
    """Gradient descent. `lr` is a number, or a function of the number of updates so far.

    A row-sparse gradient changes only its rows. Momentum and weight decay move the others too, unless `lazy`.
    """
    return _GradientDescent(lr, weight_decay, lazy, momentum, nesterov)


def adam(
    lr: LearningRate,
    beta1: Number = 0.9,
    beta2: Number = 0.999,
    eps: Number = 1e-8,
    *,
    weight_decay: Number = 0.0,
    lazy: bool = False,
) -> Optimizer:
    """Adam. `weight_decay * param` is added to the gradient.

    Rows that a row-sparse gradient lacks get a gradient of zero, or with `lazy` keep their weights and moments.
    """
    return _Adam(lr, weight_decay, lazy, beta1, beta2, eps, decouples_decay=False)


def adamw(
    lr: LearningRate,
    beta1: Number = 0.9,
    beta2: Number = 0.999,
    eps: Number = 1e-8,
    *,
    weight_decay: Number = 0.01,
    lazy: bool = False,
) -> Optimizer:
    """Adam that first shrinks the weights by `lr * weight_decay`. With `lazy`, absent rows do not shrink either."""
    return _Adam(lr, weight_decay, lazy, beta1, beta2, eps, decouples_decay=True)
