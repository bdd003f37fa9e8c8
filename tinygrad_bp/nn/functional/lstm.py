"""An LSTM along a whole sequence as one op, whose rule is backpropagation through time.

Composed of other ops it takes 15 nodes a step, and several times as long. Here only what depends on the step
before stays in a loop. Its output is all that the cells compute, so the rule has nothing to compute again.
"""

import numpy as np

from ...core import Array, Tensor, declare
from ...core.arrays import rarely
from ...ops.activations import sigmoid_of_array
from ...ops.products import as_rows
from ...ops.registry import plus


def _cells(from_inputs: Array, h: Array, c: Array, weight: Array) -> Array:
    """The input, forget, candidate and output gates, c and h: an array of (6, length, ..., hidden_size)."""
    n, steps = h.shape[-1], []
    weights = weight.reshape(4, n, n).mT.copy()  # one for each gate, so that each gate is one block
    for from_input in np.moveaxis(from_inputs.reshape(*from_inputs.shape[:-1], 4, n), -2, 1):
        z = plus(h @ weights, from_input)
        i, f, _, o = sigmoid_of_array(z)
        candidate = np.tanh(z[2])
        c = f * c + i * candidate
        h = o * np.tanh(c)
        steps.append((i, f, candidate, o, c, h))
    return np.concatenate([step[k] for k in range(6) for step in steps]).reshape(6, len(steps), *h.shape)


def _through_time(
    needs: list[bool], g: Array, out: Array, from_inputs: Array, first_h: Array, first_c: Array, weight: Array
) -> list[Array]:
    i, f, candidate, o, c, h = out
    tanh_c, c_before = np.tanh(c), np.concatenate([first_c[None], c[:-1]])
    slopes = [i * (1 - i), f * (1 - f), 1 - candidate * candidate, o * (1 - o)]  # of each gate, by its z
    h_by_c = o * (1 - tanh_c * tanh_c)
    c_by_i, c_by_f, c_by_candidate, h_by_o = (
        slope * factor for slope, factor in zip(slopes, [candidate, c_before, i, tanh_c])
    )
    gates_are_used = isinstance(g, Tensor) or rarely(g[:4] != 0)  # only a higher derivative uses them

    to_h, to_c, to_zs = 0, 0, []
    for t in reversed(range(len(h))):
        to_h = g[5, t] + to_h
        to_c = g[4, t] + to_c + to_h * h_by_c[t]
        parts = [to_c * c_by_i[t], to_c * c_by_f[t], to_c * c_by_candidate[t], to_h * h_by_o[t]]
        if gates_are_used:
            parts = [parts[k] + g[k, t] * slopes[k][t] for k in range(4)]
        to_zs.append(np.concatenate(parts, -1))
        to_h, to_c = to_zs[-1] @ weight, to_c * f[t]
    to_z = np.concatenate(to_zs[::-1]).reshape(from_inputs.shape)
    h_before = np.concatenate([first_h[None], h[:-1]])
    return [to_z, to_h, to_c, as_rows(to_z).T @ as_rows(h_before) if needs[3] else None]


lstm_cells = declare(_cells, joint_rule=_through_time, name="lstm")
