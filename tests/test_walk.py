"""`tensor.node`: a graph can be looked at and replayed, but not changed."""

from contextlib import suppress

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F


def T(value, name=None):
    return tb.Tensor(value, requires_grad=True, name=name)


def test_a_node_shows_what_was_recorded():
    x, c = T([1.0, 2], "x"), tb.Tensor([3.0, 4])
    product = x * c
    y = (product + 1).sum(axis=0).named("y")
    add = y.node.parents[0]
    assert (y.node.op.name, y.node.options, y.node.value, y.node.name) == ("sum", {"axis": 0}, 13, "y")
    assert add.parents == (product.node, None)
    assert (add.args[0].tolist(), add.args[1], add.tensor) == ([3, 8], 1, None)
    leaf, constant = product.node.parents
    assert (leaf.op, leaf.parents, leaf.requires_grad, leaf.value.tolist()) == (None, (), True, [1, 2])
    assert (constant.requires_grad, constant.value.tolist()) == (False, [3, 4])
    assert leaf.tensor is x
    assert [*map(repr, (y.node, add, leaf, constant))] == [
        *("<node y: sum>", "<node: add>", "<node x: leaf>", "<node: constant>")
    ]


def test_the_order_and_the_rules_are_enough_to_backpropagate():
    x = T([1.0, 2, 3])
    h = 3 * x
    h[0] = x[2] * x[2]
    y = (h * h + h[1] + np.ones((2, 1))).sum()
    grads = {y.node: 1.0}
    for node in y.node.order():
        for parent, rule in zip(node.parents, node.rules):
            if rule:
                grads[parent] = grads.get(parent, 0) + rule(grads[node])
    # y = 2 (x₂⁴ + 9 x₁² + 9 x₂² + 9 x₁) + 6
    assert grads[x.node].tolist() == [0, 90, 324]
    assert x.grad is None
    assert y.node.replay(y.node.order())[x.node].tolist() == [0, 90, 324]


def test_a_part_of_a_graph():
    x = T(2.0)
    h = x * x
    y = np.log(3 * h)
    steps = y.node.order(since=h.node)
    assert [node.op.name for node in steps] == ["log", "multiply"]
    grads = y.node.replay(steps)
    assert (grads[h.node], x.node in grads) == (0.25, False)


def test_a_layer_shows_as_one_step():
    x, w = T(np.ones((1, 1, 3, 3))), T(np.ones((1, 1, 2, 2)))
    layer = F.conv2d(x, w).node.layer
    assert (layer.op.name, layer.parents) == ("conv2d", (x.node, w.node))


def test_after_backward_small_arrays_remain_and_large_ones_leave_their_shape():
    small, large = T(np.ones(2)) * 2, T(np.ones(100)) * 2
    (small.sum() + large.sum()).backward()
    assert small.node.released
    assert (small.node.grad.tolist(), small.node.rules[0]([1, 3]).tolist()) == ([1, 1], [2, 6])
    assert (large.node.grad, large.node.value.shape) == (None, (100,))
    with pytest.raises(RuntimeError, match="retain_graph"):
        large.node.rules[0](np.ones(100))


def scribble_on(item):
    """Try every ordinary way to change what the walk hands out."""
    with suppress(ValueError, TypeError, AttributeError):
        if isinstance(item, np.ndarray):
            item[...] = 0
        elif isinstance(item, list | tuple | dict):
            for part in item.values() if isinstance(item, dict) else item:
                scribble_on(part)
            item.clear()


def test_nothing_that_the_walk_hands_out_changes_the_graph():
    shifted = tb.op(lambda x, by: x * by["factor"], lambda g, out, x, by: g * by["factor"])
    x = T([1.0, 2, 3])
    y = shifted(
        x[[0, 0, 2]] * x[np.array([1, 1, 1])] * np.array([1.0, 2, 3]), by={"factor": np.ones(3)}
    ).sum()
    y.backward(retain_graph=True)
    for node in y.node.order():
        shares = [rule(node.grad) for rule in node.rules if rule]
        for item in node.value, node.args, node.options, node.grad, node.parents, shares:
            scribble_on(item)
        scribble_on(node.op and node.op.rules)
        for name in ("op", "options", "value", "grad", "name", "requires_grad", "rules"):
            with pytest.raises(AttributeError):
                setattr(node, name, None)
    scribble_on(y.node.replay(y.node.order()))
    y.backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 2, 3], [12, 24, 12])


def test_a_value_that_the_walk_handed_out_does_not_change_later():
    x = T(np.ones(100))
    h = x * 1
    h[0] = 2
    before = h.node.value
    h[1] = 3
    assert before[:2].tolist() == [2, 1]
