"""The forward pass: run an op on its operands' values, and note that in a new node."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import LISTS, NUMBERS, Array, as_result, holds_tensors, own_operands, own_options
from .dispatch import stacked
from .errors import explained, wrong_number_of_rules
from .graph import Node, Op, Options, Rule
from .modes import this_thread
from .tensor import Tensor, wrap
from .views import note_if_view


def declare(
    forward: Callable[..., Array], *rules: Rule | None, name: str = "", **traits: Any
) -> Callable[..., Array]:
    """Make a function of tensors, as in `multiply = declare(np.multiply, rule_for_a, rule_for_b)`.

    `traits` are `Op`'s other fields.
    """
    if isinstance(forward, np.ufunc) and forward.signature is None:
        traits["elementwise"] = True
    op = Op(name or forward.__name__, forward, rules, **traits)

    def apply(*operands: Array, **options: Any) -> Array:
        # Every op runs through these lines. jit and vmap step in as the interpreter; normally there is none.
        modes = this_thread.modes.get()
        if modes.interpreter is not None:
            return modes.interpreter.apply(op, [*map(stacked, operands)], options)
        return record(op, operands, options, modes.recording)

    apply.__name__, vars(apply)["op"] = op.name, op
    return apply


def record(op: Op, operands: Sequence[Array], options: Options, recording: bool) -> Array:
    """`op` applied to the operands: a tensor that knows where it came from, if any of them is a tensor."""
    args: list[Array] = []
    parents: list[Node | None] = []
    first_tensor = None
    requires_grad = has_arrays = False
    for operand in operands:
        if isinstance(operand, Tensor):
            if operand._sharing is not None:  # only for views; see views.py
                operand._sharing.before_reading()
            args.append(operand._value)
            parents.append(operand._node)
            requires_grad = requires_grad or (recording and operand._node.requires_grad)
            if first_tensor is None:
                first_tensor = operand
        elif type(operand) in LISTS and holds_tensors(operand):  # as in `x * [a, b]`
            return record(op, [*map(stacked, operands)], options, recording)
        else:
            args.append(operand)
            parents.append(None)
            has_arrays = has_arrays or type(operand) not in NUMBERS

    # The caller may write to its arrays later, so the graph gets copies.
    if has_arrays:
        own_operands(args, parents, copy=requires_grad)
    if options:
        own_options(options, copy=requires_grad)

    try:
        out = op.forward(*args, **options)
    except ValueError as error:
        raise explained(error, op, args) from None
    if first_tensor is None:
        return out
    if type(out) is not np.float64 and (type(out) is not np.ndarray or out.dtype.kind != "f"):
        out = as_result(out)  # floats, the usual case, need no conversion
        requires_grad = requires_grad and out.dtype.kind == "f"  # only floats have gradients

    if not requires_grad:
        result = wrap(out, Node(False))
    elif op.joint_rule or len(op.rules) == len(args):
        result = wrap(out, Node(True, op, parents, args, options, out))
    else:
        raise wrong_number_of_rules(op, len(args))
    if out.base is not None:  # NumPy returned a view
        note_if_view(result, first_tensor, op, options, is_alone=len(args) == 1)
    return result
