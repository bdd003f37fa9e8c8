"""An LSTM along a whole sequence as one op, whose rule is backpropagation through time.

Composed of other ops it takes 15 nodes a step, and several times as long. Here only what depends on the step
before stays in a loop. The four gates lie side by side: input, forget, candidate and output.
"""

import numpy as np

from ...core import Array, declare
from ...ops.activations import sigmoid, sigmoid_of_array
from ...ops.products import as_rows


def _quarters(x: Array) -> list[Array]:
    n = x.shape[-1] // 4
    return [x[..., :n], x[..., n : 2 * n], x[..., 2 * n : 3 * n], x[..., 3 * n :]]


def _states(from_inputs: Array, h: Array, c: Array, weight: Array) -> Array:
    """h and c after each step, with the shape (2, length, ..., hidden_size)."""
    hs, cs, across, n = [], [], weight.T.copy(), h.shape[-1]
    for from_input in from_inputs:
        z = h @ across + from_input
        i, f, _, o = _quarters(sigmoid_of_array(z))
        c = f * c + i * np.tanh(z[..., 2 * n : 3 * n])
        h = o * np.tanh(c)
        hs.append(h)
        cs.append(c)
    return np.concatenate(hs + cs).reshape(2, len(hs), *h.shape)


def _through_time(
    needs: list[bool], g: Array, out: Array, from_inputs: Array, h: Array, c: Array, weight: Array
) -> list[Array]:
    # With all the states known, the gates and their slopes can be found for all steps at once.
    h_before = as_rows(np.concatenate([h[None], out[0, :-1]]))
    c_before, tanh_c = np.concatenate([c[None], out[1, :-1]]), np.tanh(out[1])
    z = (h_before @ weight.T).reshape(from_inputs.shape) + from_inputs
    z_i, z_f, z_candidate, z_o = _quarters(z)
    i, f, candidate, o = sigmoid(z_i), sigmoid(z_f), np.tanh(z_candidate), sigmoid(z_o)
    h_by_c = o * (1 - tanh_c * tanh_c)
    c_by_gates = [candidate * i * (1 - i), c_before * f * (1 - f), i * (1 - candidate * candidate)]
    slopes = np.concatenate([*c_by_gates, out[0] * (1 - o)], -1)  # the last is h's, by the output gate

    to_h, to_c, to_zs = 0, 0, []
    for t in reversed(range(len(from_inputs))):
        to_h = g[0, t] + to_h
        to_c = g[1, t] + to_c + to_h * h_by_c[t]
        to_zs.append(slopes[t] * np.concatenate([to_c, to_c, to_c, to_h], -1))
        to_h, to_c = to_zs[-1] @ weight, to_c * f[t]
    to_z = np.concatenate(to_zs[::-1]).reshape(from_inputs.shape)
    return [to_z, to_h, to_c, as_rows(to_z).T @ h_before if needs[3] else None]


lstm_states = declare(_states, joint_rule=_through_time, name="lstm")
