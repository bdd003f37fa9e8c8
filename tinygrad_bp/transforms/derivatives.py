"""`grad` and its kin. Each is the gradient of some scalar, so they share the ops' one set of rules.

They take nested lists, tuples and dicts, leave `.grad` alone, and nest to any order. They return
ndarrays, unless the result depends on a tensor that requires a gradient.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from ..core import Array, op
from ..core.arrays import as_array
from ..core.graph import Node
from ..ops.registry import operand
from ..trees import leaves, paired, tree_map, with_leaves
from .scope import Scope

Function = Callable[..., Any]
Argnums = int | Sequence[int]


class _Call(Scope):
    """A call of `f` in which the arguments at `argnums` are variables."""

    def __init__(
        self, f: Function, args: Sequence[Any], options: Any, argnums: Argnums, has_aux: bool
    ) -> None:
        super().__init__()
        positions = [argnums] if isinstance(argnums, int) else list(argnums)
        if any(not -len(args) <= i < len(args) for i in positions):
            raise TypeError(f"argnums={argnums}, but the call has {len(args)} positional arguments")
        args = list(args)
        for i in {i % len(args) for i in positions}:
            args[i] = tree_map(self.variable, args[i])
        chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in positions)
        # Taken before the call, because `f` may change its arguments in place.
        self.inputs = tree_map(lambda tensor: tensor._node, chosen)
        self.nodes: list[Node] = leaves(self.inputs)
        output = self.run(f, *args, **options)
        if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
            raise TypeError("with has_aux=True, the function must return a pair (output, aux)")
        self.aux: Any = output[1] if has_aux else None
        output = output[0] if has_aux else output
        if output is None:
            raise TypeError("the function returned None, which has no derivative")
        self.output = tree_map(_numeric, output)

    def gradient_tree(self, scalar: Any) -> Any:
        return self.finish(with_leaves(self.inputs, self.gradient(scalar, self.nodes)))


def _numeric(leaf: Any) -> Array:
    return leaf if hasattr(leaf, "shape") else as_array(leaf, copy=False)


@np.errstate(all="ignore")  # only its gradient is ever used
def _dot(a: Array, b: Array) -> Array:
    return np.vdot(a, b)


_dot_op = op(_dot, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a, name="vdot")


def _weighted_sum(tree: Any, weights: Any, what: str) -> Any:
    total: Any = 0.0
    for value, weight in paired(tree, weights):
        if np.shape(weight) != value.shape:
            raise ValueError(f"a {what} has the shape {np.shape(weight)}, but needs {value.shape}")
        with np.errstate(all="ignore"):
            total = total + _dot_op(value, operand(weight))
    return total


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns `f`'s scalar value and its gradient for the arguments at `argnums`.

    With `has_aux`, `f` returns `(value, aux)` and the new function `((value, aux), gradient)`.
    """

    @wraps(f, updated=())
    def value_and_gradient(*args: Any, **options: Any) -> Any:
        call = _Call(f, args, options, argnums, has_aux)
        if getattr(call.output, "size", None) != 1:
            raise ValueError(
                f"a gradient needs a scalar output, not the shape {tree_map(np.shape, call.output)}; "
                "sum it, use tb.jacobian, or pass has_aux=True"
            )
        return call.finish((call.output, call.aux) if has_aux else call.output), call.gradient_tree(
            call.output
        )

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of the scalar `f`, or `(gradient, aux)` with `has_aux`."""
    both = value_and_grad(f, argnums, has_aux)

    @wraps(f, updated=())
    def gradient(*args: Any, **options: Any) -> Any:
        value, result = both(*args, **options)
        return (result, value[1]) if has_aux else result

    return gradient


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from the output's gradient to a tuple of the primals' gradients."""
    call = _Call(f, primals, {}, range(len(primals)), has_aux)

    def pullback(cotangent: Any) -> Any:
        return call.gradient_tree(call.run(_weighted_sum, call.output, cotangent, "cotangent"))

    # A copy, so that the caller's writes cannot reach the output that `pullback` starts from.
    output = call.finish(call.run(tree_map, np.copy, call.output))
    return (output, pullback, call.finish(call.aux)) if has_aux else (output, pullback)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction `tangents`. Both arguments are tuples."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes tuples, as in jvp(f, (x,), (dx,))")
    call = _Call(f, primals, {}, range(len(primals)), has_aux=False)
    # The backward pass u ↦ uᵀJ is linear in u, so the gradient of uᵀJ·v with respect to u is Jv.
    u = tree_map(lambda out: call.variable(np.ones(out.shape, out.dtype)), call.output)
    pulled = call.gradient(call.run(_weighted_sum, call.output, u, "cotangent"), call.nodes, nested=True)
    scalar = call.run(_weighted_sum, with_leaves(call.inputs, pulled), tangents, "tangent")
    pushed = call.gradient(scalar, [tensor._node for tensor in leaves(u)])
    return call.finish(call.output), call.finish(with_leaves(call.output, pushed))


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns every derivative of `f`, shaped `output.shape + input.shape`."""

    @wraps(f, updated=())
    def all_derivatives(*args: Any, **options: Any) -> Any:
        call = _Call(f, args, options, argnums, has_aux)

        def blocks(out: Array) -> Any:
            rows = [call.gradient(entry, call.nodes) for entry in out.ravel()]
            shapes = [out.shape + node.args[0].shape for node in call.nodes]
            stacked = [np.stack(column) for column in zip(*rows)] if rows else map(np.zeros, shapes)
            return with_leaves(call.inputs, [block.reshape(shape) for block, shape in zip(stacked, shapes)])

        result = call.run(tree_map, blocks, call.output)
        return call.finish((result, call.aux) if has_aux else result)

    return all_derivatives


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the second derivatives of `f`."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
