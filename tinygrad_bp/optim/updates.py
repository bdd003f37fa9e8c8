"""The optimisers. Each is a formula for a parameter's next value, in NumPy calls that `jit` can trace."""

import numpy as np

from ..core import Array, Tensor
from ..core.access import assign, value_of
from ..ops.registry import reusing
from .groups import ParamGroup
from .optimizer import Optimizer, Params, Shared, State


def _with_decay(g: Array, value: Array, group: ParamGroup) -> Array:
    return g + group.weight_decay * value if group.weight_decay else g


def _accumulate(average: Tensor, decay: float, term: Array) -> Array:
    """`average = decay * average + term`, if possible in the same memory, which no graph holds."""
    total = value_of(average)
    if type(total) is type(term) is np.ndarray and total.dtype is term.dtype:
        total *= decay
        total += term
    else:
        assign(average, total := decay * total + term)
    return total


def _velocity(state: State, group: ParamGroup, g: Array) -> Array:
    if "velocity" not in state:
        raise ValueError("an optimiser that was made without momentum cannot gain it; make a new one")
    return _accumulate(state["velocity"], group.momentum, g)


class SGD(Optimizer):
    """Gradient descent, optionally with momentum."""

    momentum, nesterov = Shared(), Shared()

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, weight_decay=weight_decay, momentum=momentum, nesterov=nesterov)

    def _average_names(self, group: ParamGroup) -> list[str]:
        if group.nesterov and not group.momentum:
            raise ValueError("nesterov=True needs a momentum above 0")
        return ["velocity"] if group.momentum else []

    def _update(self, value: Array, g: Array, group: ParamGroup, lr: float, step: int, state: State) -> Array:
        g = _with_decay(g, value, group)
        if group.momentum:
            velocity = _velocity(state, group, g)
            g = g + group.momentum * velocity if group.nesterov else velocity
        new_value = g * -lr
        new_value += value
        return new_value


class Adam(Optimizer):
    """Steps scaled by running averages of the gradient and of its square."""

    betas, eps = Shared(), Shared()

    @property
    def beta1(self) -> float:
        """The first of `betas`."""
        return float(self.betas[0])

    @beta1.setter
    def beta1(self, beta: float) -> None:
        self.betas = beta, self.beta2

    @property
    def beta2(self) -> float:
        """The second of `betas`."""
        return float(self.betas[1])

    @beta2.setter
    def beta2(self, beta: float) -> None:
        self.betas = self.beta1, beta

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr=lr, weight_decay=weight_decay, betas=betas, eps=eps)

    def _average_names(self, group: ParamGroup) -> list[str]:
        return ["sum", "square_sum"]

    def _update(self, value: Array, g: Array, group: ParamGroup, lr: float, step: int, state: State) -> Array:
        new_value = _adam_change(_with_decay(g, value, group), group, lr, step, state)
        new_value += value
        return new_value


def _adam_change(g: Array, group: ParamGroup, lr: float, step: int, state: State) -> Array:
    # Decaying sums, not averages: their factors fold into two numbers, saving two passes over memory.
    beta1, beta2 = group.betas
    to_mean = (1 - beta1) / (1 - beta1**step)
    to_root_mean = ((1 - beta2) / (1 - beta2**step)) ** 0.5
    total, x = _accumulate(state["sum"], beta1, g), np.square(g)
    x = reusing(x, np.sqrt, _accumulate(state["square_sum"], beta2, x))
    x += group.eps / to_root_mean
    x = reusing(x, np.divide, total, x)
    x *= -lr * to_mean / to_root_mean
    return x


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, not through the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _update(self, value: Array, g: Array, group: ParamGroup, lr: float, step: int, state: State) -> Array:
        new_value = _adam_change(g, group, lr, step, state)
        new_value -= lr * group.weight_decay * value
        new_value += value
        return new_value


class RMSprop(Optimizer):
    """Steps divided by the root of a running average of the squared gradient."""

    alpha, eps, momentum = Shared(), Shared(), Shared()

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
    ) -> None:
        super().__init__(params, lr=lr, weight_decay=weight_decay, alpha=alpha, eps=eps, momentum=momentum)

    def _average_names(self, group: ParamGroup) -> list[str]:
        return ["mean_square", "velocity"] if group.momentum else ["mean_square"]

    def _update(self, value: Array, g: Array, group: ParamGroup, lr: float, step: int, state: State) -> Array:
        g = _with_decay(g, value, group)
        mean_square = _accumulate(state["mean_square"], group.alpha, (1 - group.alpha) * g * g)
        g = g / (np.sqrt(mean_square) + group.eps)
        return value - lr * (_velocity(state, group, g) if group.momentum else g)
