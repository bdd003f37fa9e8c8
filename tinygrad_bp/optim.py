"""Optimisers, with PyTorch's names and defaults, and what is used beside them."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .core import Array, Tensor
from .core.modes import current_modes
from .state import fitted_state

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_grad_norm_", "cosine_decay"]


class Optimizer:
    """The base of the optimisers. `lr` can be set at any time."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        buffers: Iterable[str],
        **settings: float,
    ) -> None:
        if isinstance(params, Tensor) or hasattr(params, "parameters"):
            raise TypeError("an optimiser takes a list of tensors, such as [w] or model.parameters()")
        listed = list(params)
        if not listed:
            raise ValueError("the optimiser got no parameters")
        for i, param in enumerate(listed):
            if isinstance(param, dict):
                raise TypeError("there are no parameter groups; make one optimiser for each group")
            if not isinstance(param, Tensor) or param._node.op is not None:
                raise TypeError(
                    f"parameter {i} is not a leaf tensor; make it with Tensor(..., requires_grad=True)"
                )
        self.params = list(dict.fromkeys(listed))
        self.lr, self.weight_decay = lr, float(weight_decay)
        self._settings = ["lr", "weight_decay", *settings]
        for name, value in {"lr": lr, "weight_decay": weight_decay, **settings}.items():
            if not 0 <= value < math.inf:
                raise ValueError(f"`{name}` must be a finite number of at least 0, not {value}")
            setattr(self, name, float(value))
        self._steps = [0] * len(self.params)
        self._buffers = [
            {name: np.zeros(p.shape, np.promote_types(p.dtype, np.float32)) for name in buffers}
            for p in self.params
        ]

    def zero_grad(self) -> None:
        """Set every parameter's gradient to `None`."""
        for param in self.params:
            param.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        if current_modes().tracer:
            raise RuntimeError("optimisers are not traced; call step() outside the function given to jit")
        lr = float(self.lr)  # a NumPy float64 would widen float32 parameters
        for i, param in enumerate(self.params):
            if param._grad is not None and param._node.requires_grad:
                self._steps[i] += 1
                value, g = param._read(), param._grad
                g = g if g.itemsize > 2 else g.astype(np.float32)  # float16 would round g² and eps to 0
                change = self._change(value, g, lr, self._steps[i], **self._buffers[i])
                change += value
                # In a loaded file's layout: a product's rounding can depend on it, and resuming is exact.
                param._replace(np.asarray(change, value.dtype, order="C"))

    # From (value, gradient, lr, step number, **buffers) to a new array, which `step` adds the value to.
    _change: Callable[..., Array]

    def _decayed(self, g: Array, value: Array) -> Array:
        return g + self.weight_decay * value if self.weight_decay else g

    @staticmethod
    def _accelerate(velocity: Array, momentum: float, g: Array) -> Array:
        if velocity is None:
            raise ValueError("an optimiser that was made without momentum cannot gain it; make a new one")
        velocity *= momentum
        velocity += g
        return velocity

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """A flat copy of the settings, step counts and running averages, for `tb.save`."""
        state = {name: np.array(float(getattr(self, name))) for name in self._settings}
        state["steps"] = np.array(self._steps, np.int64)
        for i, buffers in enumerate(self._buffers):
            state |= {f"{i}.{name}": buffer.copy() for name, buffer in buffers.items()}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state_dict` of an optimiser made alike. If it does not fit, nothing changes."""
        state = fitted_state(state, self.state_dict(), type(self).__name__)
        for name in self._settings:
            setattr(self, name, float(state[name]))
        self._steps = state["steps"].tolist()
        self._buffers = [{name: state[f"{i}.{name}"] for name in own} for i, own in enumerate(self._buffers)]


class SGD(Optimizer):
    """Gradient descent, optionally with momentum."""

    momentum: float
    nesterov: float

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0")
        buffers = ["velocity"] if momentum else []
        super().__init__(params, lr, weight_decay, buffers, momentum=momentum, nesterov=nesterov)

    def _change(self, value: Array, g: Array, lr: float, step: int, velocity: Array = None) -> Array:
        g = self._decayed(g, value)
        if self.momentum:
            velocity = self._accelerate(velocity, self.momentum, g)
            g = g + self.momentum * velocity if self.nesterov else velocity
        return g * -lr


class Adam(Optimizer):
    """Steps scaled by running averages of the gradient and of its square."""

    beta1: float
    beta2: float
    eps: float

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        if max(betas) >= 1:
            raise ValueError(f"`betas` must be below 1, not {betas}")
        super().__init__(
            params, lr, weight_decay, ["sum", "square_sum"], beta1=betas[0], beta2=betas[1], eps=eps
        )

    def _change(self, value: Array, g: Array, lr: float, step: int, sum: Array, square_sum: Array) -> Array:
        # Decaying sums, not averages: their factors fold into two numbers, saving two passes over memory.
        to_mean = (1 - self.beta1) / (1 - self.beta1**step)
        to_root_mean = math.sqrt((1 - self.beta2) / (1 - self.beta2**step))
        g = self._decayed(g, value)
        sum *= self.beta1
        sum += g
        change = np.square(g, out=np.empty_like(sum))
        square_sum *= self.beta2
        square_sum += change
        np.sqrt(square_sum, out=change)
        change += self.eps / to_root_mean
        np.divide(sum, change, out=change)
        change *= -lr * to_mean / to_root_mean
        return change


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, not through the gradient."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _decayed(self, g: Array, value: Array) -> Array:
        return g

    def _change(self, value: Array, g: Array, lr: float, step: int, sum: Array, square_sum: Array) -> Array:
        change = super()._change(value, g, lr, step, sum, square_sum)
        change -= lr * self.weight_decay * value
        return change


class RMSprop(Optimizer):
    """Steps divided by the root of a running average of the squared gradient."""

    alpha: float
    eps: float
    momentum: float

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
    ) -> None:
        if alpha > 1:
            raise ValueError(f"`alpha` must be at most 1, not {alpha}")
        buffers = ["mean_square", "velocity"] if momentum else ["mean_square"]
        super().__init__(params, lr, weight_decay, buffers, alpha=alpha, eps=eps, momentum=momentum)

    def _change(
        self, value: Array, g: Array, lr: float, step: int, mean_square: Array, velocity: Array = None
    ) -> Array:
        g = self._decayed(g, value)
        mean_square *= self.alpha
        mean_square += (1 - self.alpha) * g * g
        g = g / (np.sqrt(mean_square) + self.eps)
        return (self._accelerate(velocity, self.momentum, g) if self.momentum else g) * -lr


def cosine_decay(lr: float, steps: int, final_lr: float = 0) -> Callable[[int], float]:
    """A schedule from `lr` at step 0 to `final_lr` at `steps` and after. Use: `opt.lr = schedule(step)`."""
    if steps < 1:
        raise ValueError(f"cosine_decay needs at least 1 step, not {steps}")
    return lambda step: final_lr + (lr - final_lr) * (1 + math.cos(math.pi * min(step, steps) / steps)) / 2


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0) -> float:
    """Scale the gradients down so that their joint norm is at most `max_norm`. Returns the norm before."""
    if not max_norm >= 0:
        raise ValueError(f"`max_norm` must be at least 0, not {max_norm}")
    listed = [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters)
    tensors = [tensor for tensor in listed if tensor._grad is not None and tensor.size]
    # In float64, because the gradients that need clipping most would overflow float32 when squared.
    norms = [np.linalg.norm(tensor._grad.astype(np.float64).ravel(), norm_type) for tensor in tensors]
    total = float(np.linalg.norm(norms, norm_type)) if norms else 0.0
    if not math.isfinite(total):
        raise FloatingPointError(f"the gradients' norm is {total}; tb.detect_anomaly() finds the op at fault")
    if (scale := float(max_norm) / (total + 1e-6)) < 1:
        for tensor in tensors:
            tensor._grad = tensor._grad * scale
            tensor._grad_is_private = False
    return total
