"""A fully connected network's layers, read from the graph of one forward and one backward pass."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, NodeView, Tensor
from ..core.modes import using
from ..nn.module import Module, evaluating
from ..transforms.wrapping import unwrapped

_NOT_AN_MLP = "the model must be a chain of fully connected layers, {}; tb.draw draws any graph"
_RESHAPING = ("reshape", "astype")


@dataclass
class Layer:
    """One column of neurons. The inputs have only `numbers` and `a`."""

    numbers: range
    a: Array
    weight: Array = None  # (this layer, the one before)
    bias: Array = None
    net: Array = None
    delta: Array = None  # −∂E/∂net
    error: Array = None  # −∂E/∂a
    activation: list[NodeView] | None = None  # from `a` back to `net`

    @property
    def kind(self) -> str:
        """The activation, if it has a formula in the textbook."""
        assert self.activation
        names = [step.op.name for step in self.activation[:-1] if step.op and step.op.name not in _RESHAPING]
        if not names:
            return "identity"
        return names[0] if names in (["sigmoid"], ["tanh"], ["relu"], ["softmax"]) else "other"

    def slopes(self, j: int) -> Array:
        """∂a_k/∂net_j for each neuron k of this layer."""
        assert self.activation
        a, net = self.activation[0], self.activation[-1]
        seeds = (np.arange(self.a.size).reshape(a.value.shape) == k for k in range(self.a.size))
        passes = (a.replay(self.activation[:-1], seed) for seed in seeds)
        return np.array([grads[net].flat[j] for grads in passes])


class _Affine(NamedTuple):
    source: NodeView
    x: Array  # the source's value
    net: NodeView
    weight: Array
    bias: Array


def as_numbers(given: Any) -> Array:
    return np.asarray(given.detach() if isinstance(given, Tensor) else given)


def read_layers(model: Any, x: Any, target: Any, loss: Callable[..., Any]) -> tuple[list[Layer], float]:
    """The layers, inputs first, and E."""
    model = unwrapped(model)  # jit and checkpoint would hide the layers in one node
    with using(recording=True, interpreter=None), ExitStack() as stack:
        if isinstance(model, Module):  # so that no random draw is made and no running mean moves
            model = deepcopy(model)
            stack.enter_context(evaluating(model))  # the copy shares any layer that a closure holds
        inputs = Tensor(as_numbers(x), True, np.float64)  # float32 would not check on a calculator
        y = model(inputs)
        path = {inputs.node: None}  # the steps that depend on x, oldest first
        for node in reversed(y.node.order()) if isinstance(y, Tensor) else ():
            if any(parent in path for parent in node.parents):
                path[node] = None
        if not isinstance(y, Tensor) or y.node not in path:
            raise ValueError(_NOT_AN_MLP.format("but the model's output is not a tensor computed from x"))
        products = [node for node in path if node.op and node.op.name in ("linear", "matmul")]
        if not products:
            raise ValueError(_NOT_AN_MLP.format("but the model has no Linear layer or matrix product"))
        E = loss(y, target)
        grads = E.node.replay(E.node.order())

    parts = [_affine(product, path) for product in products]
    first_value = parts[0].x
    if first_value.size != parts[0].weight.shape[1]:
        raise ValueError(f"x must be one sample, but has the shape {inputs.shape}; pass one row")
    layers = [Layer(range(1, first_value.size + 1), first_value.ravel())]
    for (_, _, net, weight, bias), a in zip(parts, [*(part.source for part in parts[1:]), y.node]):
        steps = [step for step in a.order(since=net) if step in path] + [net]
        sources = {parent for step in steps[:-1] for parent in step.parents if parent in path}
        if steps[0] != a or not sources <= {*steps} or a.value.size != len(weight):
            raise ValueError(_NOT_AN_MLP.format("but a connection skips a layer or changes its size"))
        start = layers[-1].numbers.stop
        numbers, delta, error = range(start, start + len(weight)), -grads[net].ravel(), -grads[a].ravel()
        layers.append(Layer(numbers, a.value.ravel(), weight, bias, net.value.ravel(), delta, error, steps))
    return layers, E.item()


def _affine(product: NodeView, path: Collection[NodeView]) -> _Affine:
    """A layer's parts, from `linear`, `W @ a + b` or `a @ W + b`."""
    sides = [i for i, parent in enumerate(product.parents) if parent in path]
    if sides not in ([0], [1]) or product.args[1 - sides[0]].ndim != 2:
        raise ValueError(_NOT_AN_MLP.format("but one of its products has no weight matrix"))
    source, value, weight = product.parents[sides[0]], product.args[sides[0]], product.args[1 - sides[0]]
    assert source and product.op
    if product.op.name == "matmul" and sides == [0]:
        weight = weight.T
    net, bias = product, product.args[2] if len(product.args) > 2 else None
    users = [node for node in path if product in node.parents]
    if bias is None and len(users) == 1 and users[0].op and users[0].op.name == "add":
        for parent, arg in zip(users[0].parents, users[0].args):
            if parent not in path and np.size(arg) in (1, len(weight)):
                net, bias = users[0], arg
    bias = None if bias is None else np.resize(bias, len(weight)).astype(np.float64)
    return _Affine(source, value, net, weight, bias)
