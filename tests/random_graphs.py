"""Random programs over vectors of three, in which every step may use any earlier one."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import tinygrad_bp as tb

# Each step is analytic and takes complex numbers, so a complex step gives its exact derivative.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - 0.5 * b,
    "multiply": lambda a, b: np.sin(a) * b,
    "divide": lambda a, b: a / (2 + b * b),
    "tanh": lambda a, b: np.tanh(a),
    "exp": lambda a, b: np.exp(-(a**2)),
    "mean": lambda a, b: a * np.cos(b.mean()),
    "matmul": lambda a, b: np.outer(np.sin(a), np.cos(b)) @ b,
    "index": lambda a, b: a[[2, 0, 2]] + b[1],
    "flip": lambda a, b: a[::-1] * 1,
    "join": lambda a, b: np.concatenate([a[:1], b[1:]]),
    "where": lambda a, b: np.where([True, False, True], a, b),
}

vectors = arrays(np.float64, 3, elements=st.floats(-2, 2, width=16))
programs = st.lists(
    st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=12
)


def run(program, *inputs):
    values = list(inputs)
    for name, i, j in program:
        values.append(STEPS[name](values[-1 - i % len(values)], values[-1 - j % len(values)]))
    return (values[-1] * np.array([1.0, -2.0, 0.5])).sum() + values[len(values) // 2].sum()


def complex_step_gradient(f, x):
    return np.array([f(x + 1e-30j * direction).imag / 1e-30 for direction in np.eye(len(x))])


def value_and_gradients(f, *arrays):
    leaves = [tb.Tensor(array, requires_grad=True) for array in arrays]
    out = f(*leaves)
    out.backward()
    return out.item(), *(np.zeros(x.shape) if x.grad is None else x.grad for x in leaves)
