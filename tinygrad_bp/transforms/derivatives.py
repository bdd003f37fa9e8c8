"""`grad` and its kin. Each is the gradient of some scalar, so they share the ops' one set of rules.

They take nested lists, tuples and dicts, leave `.grad` alone, and nest to any order. They return
ndarrays, unless the result depends on a tensor that requires a gradient.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from ..core import Array, Node, Tensor
from ..core.access import node_of, value_of
from ..core.discards import any_nan
from ..core.graph import topological_order
from ..core.modes import current_modes
from ..ops.registry import operand
from ..trees import leaves, paired, tree_map, with_leaves
from .batching import Batched, all_examples
from .mapping import Mapper
from .scope import Scope, weighted_sum

_NUMBERS_AT_ONCE = 2**22  # in the graph of one batched pass, which bounds a Jacobian's memory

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
        self.inputs = tree_map(node_of, chosen)
        self.nodes: list[Node] = leaves(self.inputs)
        output = self.run(f, *args, **options)
        if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
            raise TypeError("with has_aux=True, the function must return a pair (output, aux)")
        self.aux: Any = output[1] if has_aux else None
        output = output[0] if has_aux else output
        if output is None:
            raise TypeError("the function returned None, which has no derivative")
        self.output = tree_map(operand, output)
        if self.originals:
            self._refuse_bypassed_arguments()

    def _refuse_bypassed_arguments(self) -> None:
        roots = [node_of(out) for out in leaves(self.output) if isinstance(out, Tensor)]
        steps = {node for root in roots for node in topological_order(root, self.since)} - {*self.nodes}
        used = {*roots, *(parent for node in steps if node.serial > self.since for parent in node.parents)}
        if not used.isdisjoint(self.originals):
            raise ValueError(
                "the function reads a tensor by another way than as the argument that it is, and the "
                "derivative would lack that part. Use only the argument, or pass t.detach() for a partial "
                "derivative; for a module's parameters, call backward()"
            )

    def pull(self, outputs: Any, weights: Any, what: str, variables: list[Node]) -> list[Array]:
        """Send `weights`, which are nested like `outputs`, back to the variables."""
        pairs = []
        for out, weight in paired(outputs, weights):
            if np.shape(weight) != out.shape:
                raise ValueError(f"a {what} has the shape {np.shape(weight)}, but needs {out.shape}")
            pairs.append((out, operand(weight if _is_recorded(weight) else value_of(weight))))
        return self.gradient(self.run(weighted_sum, pairs), variables)

    def rows(self, out: Array, variables: list[Node]) -> list[Array]:
        """The gradient of each entry of `out`, stacked, from one backward pass for each batch of entries."""
        order = topological_order(node_of(out), self.since) if isinstance(out, Tensor) else {}
        values = [node.value for node in order if order[node]]
        numbers = sum(math.prod(all_examples(value).shape) for value in values)
        at_once = max(_NUMBERS_AT_ONCE // (1 + numbers), 1)
        has_batches = any(type(value) is Batched and not value.batch.is_open for value in values)
        if has_batches and self.is_nested(order):
            at_once = 1  # recording under a `vmap` that has ended would spread its weights over the examples

        def batch(start: int) -> list[Array]:
            count = min(at_once, out.size - start)
            chosen = np.eye(count, out.size, start, bool).reshape(count, *out.shape)
            if count == 1:
                used = chosen[0] if out.size > 1 else None
                return [g[None] for g in self.gradient(out, variables, chosen[0].astype(out.dtype), used)]
            mapper = Mapper(count)
            seed, used = mapper.batch.of(chosen.astype(out.dtype)), mapper.batch.of(chosen)
            return mapper.run(lambda: [*map(mapper.leave, self.gradient(out, variables, seed, used))])

        batches = [batch(start) for start in range(0, out.size, at_once)]
        if len(batches) == 1:
            return batches[0]
        return (
            [*map(np.concatenate, zip(*batches))] if batches else [np.zeros(0, out.dtype) for _ in variables]
        )


def _is_recorded(tree: Any) -> bool:
    return current_modes().recording and any(isinstance(x, Tensor) and x.requires_grad for x in leaves(tree))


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
        gradient = with_leaves(call.inputs, call.gradient(call.output, call.nodes))
        return call.finish(((call.output, call.aux) if has_aux else call.output, gradient))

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
        pulled = call.pull(call.output, cotangent, "cotangent", call.nodes)
        # A cotangent is younger than the call, so `finish` cannot tell that it belongs to the caller.
        return call.finish(with_leaves(call.inputs, pulled), keep_graph=_is_recorded(cotangent))

    # A copy, so that the caller's writes cannot reach the output that `pullback` starts from.
    output = call.finish(call.run(tree_map, np.copy, call.output))
    return (output, pullback, call.finish(call.aux)) if has_aux else (output, pullback)


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`f(*primals)`, its derivative in the direction `tangents`, and any `aux`. Both arguments are tuples."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes tuples, as in jvp(f, (x,), (dx,))")
    call = _Call(f, primals, {}, range(len(primals)), has_aux)
    # The backward pass u ↦ uᵀJ is linear in u, so the gradient of uᵀJ·v with respect to u is Jv.
    u = tree_map(lambda out: call.variable(np.ones(out.shape, out.dtype)), call.output)
    pulled = with_leaves(call.inputs, call.run(call.pull, call.output, u, "cotangent", call.nodes))
    pushed = call.pull(pulled, tangents, "tangent", [*map(node_of, leaves(u))])
    return tuple(call.finish((call.output, with_leaves(call.output, pushed), *[call.aux] * has_aux)))


def _by_columns(call: _Call, out: Array) -> list[Array] | None:
    """By the entries of the input, as in `jvp`, if those are far fewer and that gives numbers."""
    sizes = [node.args[0].size for node in call.nodes]
    if not all(sizes) or out.size < 4 * sum(sizes) + 16:
        return None
    u = call.variable(np.ones(out.shape, out.dtype))
    try:
        pulled = call.pull(out, u, "cotangent", call.nodes)
    except (TypeError, AttributeError):  # a user's rule that works only on arrays
        return None
    blocks = [np.moveaxis(call.rows(part, [node_of(u)])[0], 0, -1).astype(part.dtype) for part in pulled]
    return None if any_nan(blocks) else blocks


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns every derivative of `f`, shaped `output.shape + input.shape`."""

    @wraps(f, updated=())
    def all_derivatives(*args: Any, **options: Any) -> Any:
        call = _Call(f, args, options, argnums, has_aux)

        def blocks(out: Array) -> Any:
            flat = _by_columns(call, out) or call.rows(out, call.nodes)
            shapes = [out.shape + node.args[0].shape for node in call.nodes]
            return with_leaves(call.inputs, [block.reshape(shape) for block, shape in zip(flat, shapes)])

        result = call.run(tree_map, blocks, call.output)
        return call.finish((result, call.aux) if has_aux else result)

    return all_derivatives


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the second derivatives of `f`."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
