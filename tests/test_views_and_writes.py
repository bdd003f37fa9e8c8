"""Random programs with views and writes: a transform gives NumPy's value and its gradient, or raises."""

import numpy as np
import pytest
from hypothesis import settings

import tinygrad_bp as tb

# Each makes a 3×3 array from the earlier ones a and b, or writes to a. All take complex numbers.
VIEWS = [
    *("a.T", "a[::-1]", "a[:, ::-1]", "a[...]", "a.reshape(3, 3)", "a.ravel().reshape(3, 3)", "a[None][0]"),
    *("np.einsum('ij->ji', a)", "np.squeeze(a)", "np.rot90(a)", "a.astype(a.dtype, copy=False)"),
    *("a.reshape(9, order='F').reshape(3, 3)", "np.split(a, 1)[0]", "np.linalg.matrix_power(a, 1)"),
]
FRESH = [
    "a.copy()",
    "np.copy(a)",
    "np.sin(a) * b",
    "a * 1",
    "a[[2, 0, 1]]",
    "a + b[0]",
    "np.zeros_like(a)",
    "+a",
]
WRITES = [
    *("a[0] = b[1]", "a[1, 2] = 0.5", "a[1:] *= 0.5", "a[:, 0] += b[2]", "a *= 0.5", "a += np.sin(b)"),
    *("a[[0, 2]] = b[:2]", "a[0][1] = b[2, 2]", "a[:2] = a[1:]", "a[...] = b", "a[0] = a[0] * b[0]"),
    *("row = a[0]", "row = a[:, 1]", "row = a.diagonal()[:]; b[1] = row; row = b[0] * 1", "row = a[0] * 1"),
    *("row *= 0.5", "a[0] = row", "a[:, 1] = row", "row[0] = b[1, 1]", "a[2] += row"),
    *(
        "item = a[0, 0]",
        "item = a[1, 1, ...]",
        "item *= 0.5",
        "a[1, 0] = item",
        "item = a.sum()",
        "item = a[2, 2:].reshape(())",
    ),
]


def program(seed):
    rng = np.random.default_rng(seed)
    lines, count = ["v0 = x * 1", "row, item = x[0] * 1, x[0, 0] * 1"], 1
    for _ in range(rng.integers(2, 8)):
        lines.append(f"a, b = v{rng.integers(count)}, v{rng.integers(count)}")
        kind = (VIEWS, FRESH, WRITES, WRITES)[rng.integers(4)]
        lines.append(("" if kind is WRITES else f"v{count} = ") + rng.choice(kind))
        count += kind is not WRITES
    read = [name for name in ("row", "item", *(f"v{i}" for i in range(count))) if rng.random() < 0.5]
    lines.append(f"return {' + '.join(f'np.sin({name} + WEIGHTS).sum()' for name in read or ['v0'])}")
    source, namespace = (
        "\n    ".join(["def f(x):", *lines]),
        {"np": np, "WEIGHTS": np.arange(9).reshape(3, 3)},
    )
    exec(source, namespace)
    return namespace["f"], source


def by_jvp(f, x):
    pairs = [tb.jvp(f, (x,), (direction,)) for direction in (np.ones((3, 3)), np.eye(3))]
    return pairs[0][0], [tangent for _, tangent in pairs]


def by_vmap(f, x):
    value, pull = tb.vjp(tb.vmap(f), np.stack([x, -x]))
    return value[0], pull(np.array([1.0, 0]))[0][0]


TRANSFORMS = {
    "grad": lambda f, x: tb.value_and_grad(f)(x),
    "jvp": by_jvp,
    "vmap": by_vmap,
    "checkpoint": lambda f, x: tb.value_and_grad(tb.checkpoint(f))(x),
    "jit": lambda f, x: tb.jit(tb.value_and_grad(f), backend="numpy")(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_gives_numpy_s_value_or_raises(name):
    x, seeds, answered = np.sin(np.arange(1.0, 10)).reshape(3, 3), range(settings().max_examples * 2), 0
    for seed in seeds:
        f, source = program(seed * len(TRANSFORMS) + [*TRANSFORMS].index(name))
        gradient = np.reshape([f(x + 1e-30j * e.reshape(3, 3)).imag / 1e-30 for e in np.eye(9)], (3, 3))
        try:
            value, got = TRANSFORMS[name](f, x)
        except RuntimeError as error:
            assert "stale" in str(error), source
            continue
        answered += 1
        assert value == pytest.approx(f(x)), source
        assert got == pytest.approx([gradient.sum(), gradient.trace()] if name == "jvp" else gradient), source
    assert answered > len(seeds) / 2  # refusing everything would not do


def test_the_conjugate_of_real_numbers_is_no_copy():
    def f(x):
        y = x * 1
        y.conj()[0] = 5
        return y.sum()

    x = np.ones(2)
    assert f(x) == tb.value_and_grad(f)(x)[0] == tb.jit(f, backend="numpy")(x) == 6
