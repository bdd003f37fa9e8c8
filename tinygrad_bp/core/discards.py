"""What `where` or indexing discarded contributes exactly 0, although 0 × NaN is NaN.

In `np.sqrt(x)[1]` at x = [-1, 4], sqrt's rule gives [0 / NaN, 0.25], and the NaN must become 0. But in
`np.sqrt(x) ** 2` at 0 it gives 0 / 0 as well, and that NaN is a real singularity, which must show.

So the plain pass runs first, and only if it ends in NaN does a careful one follow. That one sends NaN back
from the root as a *dye*. Here sqrt's gradient is dyed [0, NaN], so its first entry was discarded.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from .arrays import Array, HasValue, rarely
from .backward import Shares, Step, apply_rules, propagate
from .graph import Node, Op, Order
from .memory import Forgotten
from .modes import current_modes
from .shares import in_dtype, working_dtype

# Gives the output and the arguments to hand to a node's rules, in the place of those that it recorded.
Operands = Callable[[Node], tuple[Array, Sequence[Array]]]


@np.errstate(all="ignore")  # rules run on discarded entries too
def gradients(
    order: Order, seed: Array, operands: Operands | None = None, keep: bool = False, used: Array = None
) -> dict[Node, Array]:
    """A whole backward pass. `used` marks the root's entries that were not discarded further on."""
    interpreter = current_modes().interpreter
    step: Step = interpreter.apply_rules if interpreter else apply_rules
    grads = propagate(order, in_dtype(seed, working_dtype(seed.dtype)), _on(operands, step), keep)
    if used is None and not may_discard(order):
        return grads
    if not any_nan(grads[node] for node in order if not order[node] and node in grads):
        return grads
    return careful_gradients(order, seed, np.ones(seed.shape, bool) if used is None else used, operands, keep)


def _on(operands: Operands | None, step: Step) -> Step:
    if operands is None:
        return step
    return lambda node, g, wanted, out, args: step(node, g, wanted, *operands(node))


def may_discard(order: Order) -> bool:
    for node, goes_on in order.items():  # noqa: SIM110 (a generator takes twice as long)
        if goes_on and node.op and node.op.discards:
            return True
    return False


def graph_op(name: str, discards: bool) -> Op:
    """An op that stands for a whole graph. Its rule is each node's option `backward(used, g, out)`."""
    return Op(
        name,
        np.positive,
        joint_rule=lambda needs, g, out, *args, backward: backward(None, g, out),
        careful_rule=lambda used, g, out, *args, backward: backward(used, g, out),
        discards=discards,
        is_graph=True,
    )


def any_nan(arrays: Iterable[Array]) -> bool:
    for array in arrays:
        value = array._value if isinstance(array, HasValue) else array  # type: ignore[attr-defined]
        if type(value) is np.ndarray:
            # A sum of squares is the quickest pass that NumPy has, and is NaN only if a term is.
            value = (flat := value.ravel("K")).dot(flat)
        if rarely(value != value):
            return True
    return False


def careful_gradients(
    order: Order, seed: Array, used: Array, operands: Operands | None = None, keep: bool = False
) -> dict[Node, Array]:
    dtype = working_dtype(seed.dtype)
    send_dye = partial(_send_dye, {})
    dye = propagate(order, np.where(used, np.nan, 0).astype(dtype), send_dye, keep=True)

    def step(node: Node, g: Array, wanted: Order, out: Array, args: Sequence[Array]) -> Shares:
        op = node.op
        assert op is not None
        if op.careful_rule:  # the op itself knows best what to do with the entries that are used
            shares = op.careful_rule(np.isnan(dye[node]), g, out, *args, **node.options)
            return {i: shares[i] for i, parent in enumerate(node.parents) if parent in wanted}
        plain = apply_rules(node, g, wanted, out, args)
        if op.discards or not any_nan(plain.values()):
            return plain
        discarded = ~np.isnan(dye[node])
        if op.elementwise:
            harmless, repairs = discarded, dict.fromkeys(plain, 0)
        else:  # entries mix, as in a matrix product, so compute again without the NaNs and infinities
            harmless = np.all(np.isfinite(node.value) | discarded)
            repairs = apply_rules(node, g, wanted, _finite(out), [*map(_finite, args)])
        return {i: np.where(np.isnan(share) & harmless, repairs[i], share) for i, share in plain.items()}

    return propagate(order, in_dtype(seed, dtype), _on(operands, step), keep)


def _send_dye(
    finite: dict[int, Array], node: Node, dye: Array, wanted: Order, out: Array, args: Sequence[Array]
) -> Shares:
    """Through finite operands, NaN colours exactly the entries that matter."""
    if node.op is not None and node.op.elementwise:
        return {i: dye for i, parent in enumerate(node.parents) if parent in wanted}
    for array in (out, *args):
        if id(array) not in finite:  # only once, as each step of `for row in x` has all of x
            finite[id(array)] = _finite(array)
    return apply_rules(node, dye, wanted, finite[id(out)], [finite[id(arg)] for arg in args])


def _finite(value: Array) -> Array:
    plain = value._value if isinstance(value, HasValue) else value  # type: ignore[attr-defined]
    if isinstance(plain, Forgotten | int | float) or plain.dtype.kind != "f":
        return value
    return np.where(np.isfinite(value), value, 1)
