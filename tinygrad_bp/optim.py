"""Optimisers, with PyTorch's names and defaults, and what is used beside them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .core import Array, Tensor
from .core.access import assign, gradient_of, node_of, set_gradient, value_of, with_gradients
from .core.arrays import as_array, possibly
from .core.shares import in_dtype, working_dtype
from .ops.registry import reusing
from .primitives.bridges import refuse_any
from .state import fitted_state

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_grad_norm_", "cosine_decay"]


State = dict[str, Array]  # one parameter's running averages, by name


class Optimizer:
    """The base of the optimisers."""

    weight_decay: float

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        buffers: Sequence[str],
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
            if not isinstance(param, Tensor) or node_of(param).op is not None:
                raise TypeError(
                    f"parameter {i} is not a leaf tensor; make it with Tensor(..., requires_grad=True)"
                )
        self.params = list(dict.fromkeys(listed))
        # All that changes from step to step is kept in tensors, which `jit` reads and writes on each call.
        self._lr, self._steps = Tensor(0.0), Tensor(np.zeros(len(self.params), np.int64))
        self._settings = ("lr", "weight_decay", *settings)
        for name, value in {"lr": lr, "weight_decay": weight_decay, **settings}.items():
            if not 0 <= value < math.inf:
                raise ValueError(f"`{name}` must be a finite number of at least 0, not {value}")
            setattr(self, name, float(value))
        self._buffers = [
            {name: Tensor(np.zeros(param.shape, working_dtype(param.dtype))) for name in buffers}
            for param in self.params
        ]

    @property
    def lr(self) -> float:
        """The learning rate, which can be set at any time."""
        return self._lr.item()  # type: ignore[no-any-return]

    @lr.setter
    def lr(self, lr: float) -> None:
        assign(self._lr, as_array(lr, copy=True, dtype=np.float64).reshape(()))

    def zero_grad(self) -> None:
        """Set every parameter's gradient to `None`."""
        for param in self.params:
            param.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        lr, steps = self.lr, value_of(self._steps).copy()
        for i, value, g in with_gradients(self.params):
            steps[i] = step = steps.item(i) + 1
            buffers = self._buffers[i]
            state = {name: value_of(buffer) for name, buffer in buffers.items()} if buffers else {}
            g = g.astype(np.float32) if g.itemsize == 2 else g  # float16 would round g² and eps to 0
            change, new_state = self._update(value, g, lr, step, state)
            new_value = reusing(change, np.add, change, value)
            # In a loaded file's layout: a product's rounding can depend on it, and resuming is exact.
            assign(self.params[i], new_value.astype(value.dtype, "C", copy=False))
            for name in buffers:
                if new_state[name] is not state[name]:
                    assign(buffers[name], new_state[name])
        assign(self._steps, steps)

    def _update(self, value: Array, g: Array, lr: float, step: int, state: State) -> tuple[Array, State]:
        """What to add to the value, as a new array, and the new state.

        It is a pure function, except that the new state may take over the memory of the old.
        """
        raise NotImplementedError

    def _decayed(self, g: Array, value: Array) -> Array:
        return g + self.weight_decay * value if self.weight_decay else g

    def _state(self) -> dict[str, Tensor]:
        buffers = {
            f"{i}.{name}": buffer for i, own in enumerate(self._buffers) for name, buffer in own.items()
        }
        return {"steps": self._steps, **buffers}

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """A flat copy of the settings, step counts and running averages, for `tb.save`."""
        state = {name: np.array(float(getattr(self, name))) for name in self._settings}
        return state | {key: tensor.numpy() for key, tensor in self._state().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state_dict` of an optimiser made alike. If it does not fit, nothing changes."""
        state = fitted_state(state, self.state_dict(), type(self).__name__)
        for name in self._settings:
            setattr(self, name, float(state[name]))
        for key, tensor in self._state().items():
            assign(tensor, state[key])


def _decayed_sum(total: Array, decay: float, term: Array) -> Array:
    if total is None:
        raise ValueError("an optimiser that was made without momentum cannot gain it; make a new one")
    total = reusing(total, np.multiply, total, decay)
    return reusing(total, np.add, total, term)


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

    def _update(self, value: Array, g: Array, lr: float, step: int, state: State) -> tuple[Array, State]:
        g = self._decayed(g, value)
        if self.momentum:
            state = {"velocity": (velocity := _decayed_sum(state.get("velocity"), self.momentum, g))}
            g = g + self.momentum * velocity if self.nesterov else velocity
        return g * -lr, state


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

    def _update(self, value: Array, g: Array, lr: float, step: int, state: State) -> tuple[Array, State]:
        # Decaying sums, not averages: their factors fold into two numbers, saving two passes over memory.
        to_mean = (1 - self.beta1) / (1 - self.beta1**step)
        to_root_mean = ((1 - self.beta2) / (1 - self.beta2**step)) ** 0.5
        g = self._decayed(g, value)
        total, x = _decayed_sum(state["sum"], self.beta1, g), np.square(g)
        squares = _decayed_sum(state["square_sum"], self.beta2, x)
        x = reusing(x, np.sqrt, squares)
        x = reusing(x, np.add, x, self.eps / to_root_mean)
        x = reusing(x, np.divide, total, x)
        return reusing(x, np.multiply, x, -lr * to_mean / to_root_mean), {"sum": total, "square_sum": squares}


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

    def _update(self, value: Array, g: Array, lr: float, step: int, state: State) -> tuple[Array, State]:
        change, state = super()._update(value, g, lr, step, state)
        return reusing(change, np.subtract, change, lr * self.weight_decay * value), state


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

    def _update(self, value: Array, g: Array, lr: float, step: int, state: State) -> tuple[Array, State]:
        g = self._decayed(g, value)
        mean_square = _decayed_sum(state["mean_square"], self.alpha, (1 - self.alpha) * g * g)
        g, state = g / (np.sqrt(mean_square) + self.eps), state | {"mean_square": mean_square}
        if self.momentum:
            g = state["velocity"] = _decayed_sum(state.get("velocity"), self.momentum, g)
        return g * -lr, state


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
    grads = {tensor: g for tensor in listed if (g := gradient_of(tensor)) is not None and g.size}
    if not grads:
        return 0.0
    # In float64, because the gradients that need clipping most would overflow float32 when squared.
    norms = [np.linalg.norm(g.astype(np.float64).ravel(), norm_type) for g in grads.values()]
    total = np.linalg.norm(np.stack(norms), norm_type)
    message = "the gradients' norm is {}; tb.detect_anomaly() finds the op at fault"
    refuse_any(~np.isfinite(total), FloatingPointError, message, total)
    scale = np.minimum(max_norm / (total + 1e-6), 1.0)
    if possibly(scale < 1):
        for tensor, g in grads.items():
            set_gradient(tensor, in_dtype(in_dtype(g, working_dtype(g.dtype)) * scale.item(), g.dtype))
    return total.item()
