"""`tinygrad_bp.numpy`, and lists of tensors. The reference is the same source under NumPy, on arrays."""

import pickle
from importlib import import_module

import numpy
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import tinygrad_bp as tb
import tinygrad_bp.numpy as np

X = numpy.array([0.7, -1.3, 2.1])
# Each is the body of a function of the vector v, whose entries are a, b and c.
LISTS = [
    "np.array([a, b])",
    "np.array(((a, 1), (2.5, b * c)), dtype=float, ndmin=3)",
    "np.asarray([v, [c, 0, a], numpy.ones(3)])",
    "w = np.array(v); w[0] = b; w * np.asarray(v) * np.asanyarray(a=[a, b, c])",
    "np.full((2, 3), a) * np.full(3, [a, b, 1]) * np.full_like(X, c)",
    "np.r_[a, 0:2, v, [b, 1], 4]",
    "np.c_[v, [a, b, 1], np.outer(v, v)] * np.c_[a, b, c, 1, 2]",
    "np.sum([a * b, c]) + np.mean([v, v * v], axis=0)",
    "np.max([a, b]) + np.prod((a, b)) + np.std(a=[a, b, c])",
    "np.average(X, weights=[a, c, 1]) + np.linalg.norm([a, b]) + v[np.argmax([a, b, c])]",
    "np.stack([[a, b], [c, 1.0]]) @ np.concatenate([[a], [b]]) + np.vstack([[a, b], [1, 2]])",
    "np.block([[a, b], [c, 1.0]]) + np.diag([a, b])",
    "np.linalg.solve([[a, b], [c, 4.0]], [1.0, a])",
]
# With NumPy itself, as a tensor is there to give us control.
IN_CONTROL = [
    "v * [a, b, 1] + [c, 0, 0] @ numpy.outer(v, v) + numpy.maximum([a, a, b], v * 2)",
    "w = numpy.zeros_like(v, shape=(2, 2)); w[0] = [a, b]; w[1] = c, 1; w += [a, c]; w",
    "numpy.concatenate([[a], v]) + numpy.hstack([v, (b,)])",
    "numpy.stack([v, [c, 1.0, a]]) @ numpy.column_stack([[a, b, c], v])",
    "numpy.dot(v, [a, b, c]) + v.dot([1, a, 1]) + numpy.where(v > 0, v, [a, c, b])",
]
BUFFERS = [
    "w = np.zeros((2, 3)); w[0] = v; w[1, 1:] = [a, b]; w[1] += w[0] * v; w",
    "w = np.ones(3); w *= v; e = np.empty(2); e[0] = a; e[1] = b; w * e.sum()",
    "w = np.eye(2); w[0, 1] = a; i = np.identity(2); i[1, 0] = b; w @ i",
    "w = np.full(3, 2.0); w[0] = a; z = np.zeros_like(X); z[1] = b; o = np.ones_like(X); o[2] = c; w * o + z",
    "w = np.ones((3, 3)); np.fill_diagonal(w, v); w",
    "i = np.zeros(2, int); i[1] = np.argmax(v); v[i]",
    "keep = np.ones(3, bool); keep[1] = False; v[keep]",
]


def function(source, module=np):
    *statements, result = source.split("; ")
    namespace = {"np": module, "numpy": numpy, "X": X}
    exec("\n    ".join(["def f(v):", "a, b, c = v", *statements, f"return {result}"]), namespace)
    return namespace["f"]


def same(got, expected):
    assert_allclose(got.numpy() if isinstance(got, tb.Tensor) else got, expected, rtol=1e-13, strict=True)


@pytest.mark.parametrize("source", LISTS + IN_CONTROL + BUFFERS)
def test_an_idiom_means_what_it_does_in_numpy(source):
    f, reference = function(source), function(source, numpy)
    batch = numpy.stack([X, X[::-1] * 1.1])
    assert type(f(X)) is type(reference(X))
    same(f(X), reference(X))
    same(tb.vjp(f, X)[0], reference(X))
    same(tb.vmap(f)(batch), numpy.stack([*map(reference, batch)]))

    def score(v):
        return np.sin(f(v)).sum()

    assert tb.testing.gradcheck(score, X, order=2).inconclusive == 0
    gradients = numpy.stack([*map(tb.grad(score), batch)])
    same(tb.vmap(tb.grad(score))(batch), gradients)
    same(tb.grad(lambda vs: tb.vmap(score)(vs).sum())(batch), gradients)
    same(tb.grad(tb.checkpoint(score))(X), gradients[0])
    plain, differentiated = tb.jit(f, backend="numpy"), tb.jit(tb.grad(score), backend="numpy")
    for v, gradient in zip(batch, gradients):
        assert type(plain(v)) is type(reference(v))
        same(plain(v), reference(v))
        same(differentiated(v), gradient)
    if source not in BUFFERS:  # lists need no transform
        v = tb.Tensor(X, requires_grad=True)
        score(v).backward()
        same(v.grad, gradients[0])


@pytest.mark.parametrize(
    "source", ["np.array([a, b])", "np.array([a, 1.0])", "np.r_[v, 1.0]", "np.full(2, a)", "np.c_[v, X]"]
)
def test_dtypes_are_numpy_s(source):
    for v in (X.astype("f"), X.astype(int)):
        same(function(source)(tb.Tensor(v)), function(source, numpy)(v))


def test_a_list_is_one_node_also_in_the_constructor():
    a, b = tb.Tensor(2.0, requires_grad=True), tb.Tensor(3.0, requires_grad=True)
    assert len(np.array([a, b, 1.0]).node.order()) == len(tb.Tensor([a, b]).node.order()) == 3
    t = tb.Tensor([[a, b], [b, 1]], dtype="f", name="t")
    (t * t).sum().backward()
    assert (t.name, t.dtype, t.grad.tolist(), a.grad, b.grad) == ("t", "f", [[4, 6], [6, 2]], 4, 12)
    assert tb.Tensor([a.detach(), b.detach()], requires_grad=True).node.op is None

    def f(v):
        return tb.Tensor([v[0] * v[1], v[2]]).sum()

    same(tb.jit(tb.vmap(tb.grad(f)), backend="numpy")(X[None]), numpy.array([[X[1], X[0], 1]]))


def test_finished_losses_stay_plain_numbers():
    losses = [tb.Tensor(x, requires_grad=True) * 2 for x in (1.0, 2.0)]
    for loss in losses:
        loss.backward()
    assert (type(np.mean(losses)), type(np.array(losses))) == (numpy.float64, numpy.ndarray)
    assert not tb.Tensor(losses).requires_grad


def test_an_integrator_as_people_write_it():
    def final_position(stiffness, steps=10, dt=0.05):
        def slope(y):
            return np.array([y[1], -stiffness * y[0]])

        path = np.zeros((steps + 1, 2))
        path[0] = [1, 0]
        for i in range(steps):
            k1 = slope(path[i])
            k2 = slope(path[i] + dt / 2 * k1)
            k3 = slope(path[i] + dt / 2 * k2)
            k4 = slope(path[i] + dt * k3)
            path[i + 1] = path[i] + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return path[-1, 0]

    # x(t) = cos(√k t), here at k = 4 and t = 0.5. RK4's own error is of the order of (√k dt)⁴ / 100.
    both, exact = tb.value_and_grad(final_position), (numpy.cos(1), -numpy.sin(1) / 8)
    assert_allclose(both(4.0), exact, atol=2e-6)
    assert_allclose(tb.jit(both)(numpy.float64(4)), both(4.0), rtol=1e-12)


def test_every_other_name_is_numpy_s():
    from tinygrad_bp.numpy.polynomial.polynomial import polyfit

    from tinygrad_bp.numpy.linalg import LinAlgError, solve

    assert solve is np.linalg.solve and LinAlgError is numpy.linalg.LinAlgError
    assert polyfit is numpy.polynomial.polynomial.polyfit
    assert import_module("tinygrad_bp.numpy.random") is np.random is numpy.random
    assert (np.sin, np.ndarray, np.pi, np.__version__) == (
        numpy.sin,
        numpy.ndarray,
        numpy.pi,
        numpy.__version__,
    )
    assert [name for name in numpy.__all__ if not hasattr(np, name)] == []
    assert all(pickle.loads(pickle.dumps(f)) is f for f in (np.sum, np.array, np.zeros, solve))
    assert not hasattr(np, "sine")
    with pytest.raises(ModuleNotFoundError):
        import_module("tinygrad_bp.numpy.sine")


@pytest.mark.parametrize(
    "source",
    [
        *(
            "np.array([a, b])",
            "np.sum([a, b])",
            "np.stack([[a, b], [c, 1.0]])",
            "np.full(2, a)",
            "np.r_[a, 1]",
        ),
        *("np.c_[v, v]", "w = np.zeros(3); w[0] = a; w", "w = np.zeros(3); w[:] = v; w"),
        "w = np.zeros(3); w += v; w",
    ],
)
def test_numpy_s_own_idioms_point_here(source):
    with pytest.raises((TypeError, ValueError)) as caught:
        tb.jacobian(function(source, numpy))(X)
    assert "import tinygrad_bp.numpy as np" in str(caught.value.__cause__ or caught.value)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("np.array([a, v])", "one shape"),
        ("np.array([a, 1j])", "complex"),
        ("np.array([a, b], complex)", "complex"),
        ("np.array([a, b], subok=True)", "subok"),
        ("np.asarray([a, b], copy=False)", "copy=False"),
        ("np.r_['0,2', v, v]", "directive"),
        ("w = np.zeros(2, int); w[:] = [a, b]; w", "float dtype"),
    ],
)
def test_what_cannot_work_is_refused_by_name(source, says):
    with pytest.raises((TypeError, ValueError), match=says):
        tb.jacobian(function(source))(X)


def test_an_op_that_needs_real_arrays_may_fill_a_buffer():
    def doubled(x):
        out = np.zeros(3)
        out[:] = [2 * float(entry) for entry in x]
        return out

    double = tb.op(doubled, lambda g, out, x: doubled(g))
    gradient = tb.grad(lambda x: double(x * x).sum())
    same(gradient(X), 4 * X)
    same(tb.jit(gradient, backend="numpy")(X), 4 * X)


def test_sparse_matrices_are_refused_by_name():
    v = tb.Tensor(X, requires_grad=True)
    for use in (tb.Tensor, lambda matrix: v @ matrix, lambda matrix: matrix @ v):
        with pytest.raises(TypeError, match="sparse"):
            use(sparse.eye_array(3))
