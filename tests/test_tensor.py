"""The tensor as a handle: making it, writing to it, and leaving the graph."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_engine import A, leaf

import tinygrad_bp as tb

# A recorded graph never changes


def test_writes_to_the_callers_arrays_do_not_reach_the_graph():
    source, c = np.array([1.0, 1.0]), np.array([2.0, 3.0])
    x = leaf(source)
    y = (x * x * c).sum()
    source[:], c[:] = 9, 9
    y.backward()
    assert_array_equal(x.grad, [4, 6])


@pytest.mark.parametrize(
    ("index", "later", "expected"),
    [
        (np.array([0, 0]), 2, [2, 0, 0]),
        ([0, 0], [2, 2], [2, 0, 0]),
        (np.array([1, 0, 0]) > 0, True, [1, 0, 0]),
    ],
)
def test_writes_to_an_index_do_not_reach_the_graph(index, later, expected):
    x = leaf([1.0, 2.0, 3.0])
    y = x[index, ...].sum()
    index[:] = later
    y.backward()
    assert_array_equal(x.grad, expected)


def subtract_from_data(x):
    x.data -= 1


def subtract_through_an_alias(x):
    data = x.data
    data -= 1


def assign_data(x):
    x.data = x.data - 1


def assign_into_data(x):
    x.data[...] = 1


@tb.no_grad()
def subtract_without_recording(x):
    x -= 1


@tb.no_grad()
def assign_without_recording(x):
    x[...] = 1


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    "update",
    [
        subtract_from_data, subtract_through_an_alias, assign_data, assign_into_data,
        subtract_without_recording, assign_without_recording,
    ],
)  # fmt: skip
def test_an_update_before_backward_changes_the_leaf_but_not_the_gradient(update, shape):
    x = leaf(np.full(shape, 2.0), name="x")
    y = (x * x).sum()
    update(x)
    y.backward()
    assert_array_equal(x.grad, np.full(shape, 4))
    assert_array_equal(x.numpy(), np.full(shape, 1))
    (x * x).sum().backward()
    assert_array_equal(x.grad, np.full(shape, 6))
    assert x.name == "x"


def test_writes_to_data_work_or_raise():
    x = leaf(A)
    x.data[0] -= 1
    x.data[:, 1] *= 2
    assert x.tolist() == [[0, 2], [3, 8]]
    with pytest.raises(ValueError, match="read-only"):
        x.data[0][0] = 5
    with pytest.raises(ValueError, match="read-only"):
        x.data.fill(0)
    own = x.data.copy()
    own += 1
    own[0] = 7
    x.numpy()[:] = 9
    assert x.tolist() == [[0, 2], [3, 8]]
    assert type(x.data + 1) is np.ndarray
    row = x.data[0]
    row -= 1
    with pytest.raises(RuntimeError, match="stale"):
        x.sum()


def test_assignment_into_a_saved_output():
    x = leaf([0.0, 0.0])
    h = np.exp(x)
    h[0] = 5
    h.sum().backward()
    assert_array_equal(x.grad, [0, 1])


def test_in_place_operators_on_intermediates():
    x = leaf([1.0, 2.0], dtype=np.float32)
    h = alias = x * 1
    h *= x
    h += np.ones(2)
    alias.sum().backward()
    assert alias.dtype == np.float32
    assert_array_equal(x.grad, [2, 4])
    with pytest.raises(ValueError, match=r"does not fit"):
        h += np.ones((3, 2))


def test_a_0d_intermediate_behaves_like_a_numpy_scalar():
    total = first = leaf([1.0, 2.0]).sum()
    total += 1
    assert (first.item(), total.item()) == (3, 4)


def test_a_leaf_refuses_writes_while_recording():
    x = leaf([1.0, 2.0])
    with pytest.raises(RuntimeError, match="no_grad"):
        x -= 1
    with pytest.raises(RuntimeError, match="no_grad"):
        x[:1] *= 2
    assert x.tolist() == [1, 2]


# Views


def test_a_slice_that_is_assigned_back():
    x = leaf([1.0, 2.0, 3.0])
    h = x * 1
    earlier = h[:2]
    h[:2] *= 3
    (h * h).sum().backward()
    assert_array_equal(x.grad, [18, 36, 6])
    assert earlier.tolist() == [1, 2]


@pytest.mark.parametrize("shape", [(2, 2), (20, 20)])
@pytest.mark.parametrize(
    "view",
    [lambda h: h[:1], lambda h: h.T, lambda h: h.reshape(-1), lambda h: h[0][1:], np.flip, np.diagonal],
)
def test_a_write_to_a_view_is_never_lost(view, shape):
    h = leaf(np.ones(shape)) * 1
    part = view(h)
    part *= 3
    for use in (np.sum, tb.Tensor.numpy, lambda h: h.data, lambda h: h > 0, lambda h: h[0]):
        with pytest.raises(RuntimeError, match=r"stale.*t\[index\] \*= 3"):
            use(h)


def test_a_view_assigned_somewhere_else_leaves_the_base_stale():
    h = leaf(np.ones(4)) * 1
    part = h[:2]
    part *= 3
    with pytest.raises(RuntimeError, match="stale"):
        h[2:] = part
    h[:2] = part
    assert h.tolist() == [3, 3, 1, 1]


def test_a_write_to_a_copy_leaves_the_original_alone():
    h = leaf(np.ones(3)) * 1
    for part in (h[[0, 1]], h[:2].copy(), h.flatten(), h.detach()):
        part *= 3
    assert h.tolist() == [1, 1, 1]


# Leaving the graph


def add_into_a_buffer(x):
    buffer = np.zeros(2)
    buffer += x


@pytest.mark.parametrize(
    ("cut", "rewrite"),
    [
        (A.dot, "X @ w"),
        (lambda x: np.array([x[0], x[1]]), "np.stack"),
        (lambda x: tb.Tensor([x[0], x[1]], requires_grad=True), r"\.detach\(\)"),
        (np.asarray, r"\.numpy\(\)"),
        (lambda x: math.exp(x[0]), r"\.item\(\)"),
        (add_into_a_buffer, r"np.zeros_like\(t\)"),
        (np.fft.fft, "np.fft.fft"),
        (np.add.reduceat, "reduceat"),
    ],
)
def test_the_graph_is_never_cut_silently(cut, rewrite):
    with pytest.raises(TypeError, match=rewrite):
        cut(leaf([1.0, 2.0]))


def test_assigning_into_an_ndarray_chains_the_rewrite():
    with pytest.raises((TypeError, ValueError)) as caught:
        np.zeros(2)[0] = leaf([1.0, 2.0])[0]
    assert "np.zeros_like(t)" in str(caught.value.__cause__ or caught.value)


def test_conversion_works_where_there_is_nothing_to_cut():
    x = leaf([1.0, 2.0])
    loss = x.sum()
    assert f"{loss:.2f}" == "3.00"
    with tb.no_grad():
        assert np.asarray(x).tolist() == [1, 2]
    loss.backward()
    assert (float(loss), np.mean([loss, loss]), float(tb.Tensor(2))) == (3, 3, 2)
    assert np.percentile(x.detach(), 50) == 1.5
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x.detach())[0] = 5


# Making and copying


def test_dtypes():
    assert leaf([1, 2]).dtype == np.float64
    assert tb.Tensor([1, 2]).dtype.kind == "i"
    assert (leaf(np.ones(2, np.float32)) * 2.5).dtype == np.float32
    for refused in (lambda: tb.Tensor([1j]), lambda: leaf(1.0) * 1j, lambda: tb.Tensor([1j], dtype=float)):
        with pytest.raises(TypeError, match="complex"):
            refused()
    with pytest.raises(TypeError, match="int32"):
        leaf([1], dtype=np.int32)
    with pytest.raises(TypeError, match="mask"):
        tb.Tensor(np.ma.array([1.0, 2.0], mask=[True, False]))


def test_containers_go_by_identity():
    a, b = leaf([1.0, 2.0]), leaf([1.0, 2.0])
    assert len({a, b, a}) == 2
    assert {a: "a", b: "b"}[b] == "b"
    assert_array_equal(a == b, [True, True])


def test_length_iteration_and_text():
    x = leaf(A, name="x")
    sum(row.sum() * weight for weight, row in enumerate(x)).backward()
    assert_array_equal(x.grad, [[0, 0], [1, 1]])
    assert (len(x), x.ndim, x.size) == (2, 2, 4)
    assert repr(leaf([1.5], name="w")) == "Tensor([1.5], requires_grad=True, name='w')"
    with pytest.raises(TypeError, match="0-d"):
        list(x.sum())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_copies_are_independent(duplicate):
    x, model = leaf([1.0, 2.0], name="x"), tb.nn.MLP([2, 3, 1], "sigmoid")
    x.sum().backward()
    x2, h2, model2 = duplicate((x, x * 2, model))
    assert model2(x2).tolist() == model(x).tolist()
    (model2(x2) + h2).sum().backward()
    assert (x2.name, x.grad.tolist(), h2.grad.tolist()) == ("x", [1, 1], [1, 1])
    assert all(p.grad is None for p in model.parameters())
    assert all(p.grad is not None and type(p) is tb.nn.Parameter for p in model2.parameters())


@pytest.mark.parametrize(
    "write", [lambda data: np.add.at(data, [0, 0], 1), lambda data: np.add(data, [2, 0], out=data)]
)
def test_a_ufunc_that_writes_to_data_changes_the_tensor_and_not_the_graph(write):
    x = leaf([1.0, 2.0])
    y = (x * x).sum()
    write(x.data)
    y.backward()
    assert (x.tolist(), x.grad.tolist()) == ([3, 2], [2, 4])


def test_a_scalar_that_became_a_leaf_is_updated_in_place():
    x = alias = tb.Tensor([1.0, 2.0]).sum()
    x.requires_grad = True
    with tb.no_grad():
        alias -= 1
    assert (x.item(), round(x / 3, 2)) == (2, 0.67)


def test_operators_without_a_derivative_work_in_place():
    x = alias = tb.Tensor([5, 6])
    alias //= 2
    alias |= 8
    assert x.tolist() == [10, 11]
