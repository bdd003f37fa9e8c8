"""Recurrent layers. One product projects the inputs of all time steps, so a step has only one more."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core import Array, Tensor
from ..ops.registry import floating
from ..random import generator
from . import functional as F
from .functional.lstm import lstm_cells
from .module import Module, Parameter

State = tuple[Array, ...]  # (h,), or (h, c)

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")  # "ih" acts on the input, and "hh" on h
_NONLINEARITIES = {"tanh": F.tanh, "relu": F.relu}


class _Recurrent(Module):
    """Stacks layers and directions. A subclass says what happens along one sequence."""

    _gates: int  # blocks of `hidden_size` rows in each weight
    _state_names: tuple[str, ...] = ("h",)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if min(input_size, hidden_size, num_layers) < 1:
            raise ValueError("`input_size`, `hidden_size` and `num_layers` must be at least 1")
        if isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(f"`dropout` must be a probability between 0 and 1, not {dropout}")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, dropout
        self.bidirectional = bidirectional
        rows, bound = self._gates * hidden_size, hidden_size**-0.5
        for layer in range(num_layers):
            inputs = hidden_size * len(self._directions()) if layer else input_size
            shapes = [(rows, inputs), (rows, hidden_size), (rows,), (rows,)]
            for direction in self._directions():
                for name, shape in zip(_NAMES if bias else _NAMES[:2], shapes):
                    parameter = Parameter(generator().uniform(-bound, bound, shape), dtype=dtype)
                    setattr(self, f"{name}_l{layer}{direction}", parameter)

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def _along(
        self, x: Array, state: State, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array
    ) -> tuple[Array, State]:
        """h after each step of x, whose first axis is time, and the last state."""
        raise NotImplementedError

    def _first_states(self, x: Array, hx: Any) -> list[State]:
        """One for each layer and direction."""
        shape = (self.num_layers * len(self._directions()), *x.shape[1:-1], self.hidden_size)
        if hx is None:
            return [(np.zeros(shape[1:], x.dtype),) * len(self._state_names)] * shape[0]
        is_pair = len(self._state_names) == 2 and isinstance(hx, tuple | list)
        parts = [*map(floating, hx if is_pair else [hx])]
        if [part.shape for part in parts] != [shape] * len(self._state_names):
            raise ValueError(
                f"{type(self).__name__} needs {' and '.join(self._state_names)} of shape {shape} to start "
                f"from, not {' and '.join(str(part.shape) for part in parts)}; the batch is on axis 1, "
                "even with batch_first"
            )
        return [*zip(*parts)]

    def forward(self, input: ArrayLike | Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        x = floating(input)
        swapped = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[swapped]:
            axes = "batch, length" if self.batch_first else "length, batch"
            raise ValueError(
                f"{type(self).__name__} takes ({axes}, {self.input_size}), perhaps without the batch, "
                f"and a length of at least 1, not {x.shape}"
            )
        x = x.swapaxes(0, 1) if swapped else x
        first_states, last_states = iter(self._first_states(x, hx)), []
        for layer in range(self.num_layers):
            x, outputs = F.dropout(x, self.dropout, self.training) if layer else x, []
            for direction in self._directions():
                weights = [getattr(self, f"{name}_l{layer}{direction}", None) for name in _NAMES]
                output, state = self._along(x[::-1] if direction else x, next(first_states), *weights)
                outputs.append(output[::-1] if direction else output)
                last_states.append(state)
            x = np.concatenate(outputs, axis=-1) if self.bidirectional else outputs[0]
        last = tuple(np.stack(parts) for parts in zip(*last_states))
        return x.swapaxes(0, 1) if swapped else x, last if len(last) == 2 else last[0]


class RNN(_Recurrent):
    """h ← tanh(W_ih x + b_ih + W_hh h + b_hh), or the same with "relu". It returns `output, h`."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if nonlinearity not in _NONLINEARITIES:
            raise ValueError(f'`nonlinearity` must be "tanh" or "relu", not {nonlinearity!r}')
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, dtype=dtype
        )
        self.nonlinearity = nonlinearity

    def _along(
        self, x: Array, state: State, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array
    ) -> tuple[Array, State]:
        (h,), outputs = state, []
        for from_input in F.linear(x, w_ih, b_ih + b_hh if self.bias else None):
            h = _NONLINEARITIES[self.nonlinearity](F.linear(h, w_hh, from_input))
            outputs.append(h)
        return np.stack(outputs), (h,)


class LSTM(_Recurrent):
    """Long short-term memory, with input, forget, cell and output gates. It returns `output, (h, c)`."""

    _gates, _state_names = 4, ("h", "c")

    def _along(
        self, x: Array, state: State, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array
    ) -> tuple[Array, State]:
        cells = lstm_cells(F.linear(x, w_ih, b_ih + b_hh if self.bias else None), *state, w_hh)
        return cells[5], (cells[5, -1], cells[4, -1])


class GRU(_Recurrent):
    """The gated recurrent unit, with reset, update and new gates. It returns `output, h`."""

    _gates = 3

    def _along(
        self, x: Array, state: State, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array
    ) -> tuple[Array, State]:
        (h,), n, outputs = state, self.hidden_size, []
        from_inputs = F.linear(x, w_ih, b_ih)
        for for_gates, for_new in zip(from_inputs[..., : 2 * n], from_inputs[..., 2 * n :]):
            from_h = F.linear(h, w_hh, b_hh)
            gates = F.sigmoid(for_gates + from_h[..., : 2 * n])
            reset, update = gates[..., :n], gates[..., n:]
            new = np.tanh(for_new + reset * from_h[..., 2 * n :])
            h = new + update * (h - new)
            outputs.append(h)
        return np.stack(outputs), (h,)
