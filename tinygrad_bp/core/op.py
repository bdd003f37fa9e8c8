"""`tb.op`: the one place where an op runs and the graph grows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import Array, Symbolic, as_array, shielded
from .graph import Node, Op
from .modes import current_modes
from .tensor import Tensor, wrap

_NUMBERS = frozenset({float, int, bool, np.float64, np.float32})
_IMMUTABLE = _NUMBERS | {type(None), type(...), slice, str}


def op(
    forward: Callable[..., Array],
    *rules: Callable[..., Array] | None,
    name: str | None = None,
    joint_rule: Callable[..., Sequence[Array]] | None = None,
    elementwise: bool = False,
    discards: bool = False,
    hint: str = "",
) -> Callable[..., Any]:
    """Declare a differentiable op from `forward(*inputs, **options)` and one rule for each input.

    `rule(g, out, *inputs, **options)` turns the gradient `g` of the output into that input's gradient.
    Write it in plain NumPy, where only `g` may be changed in place: it also runs on tensors, for higher
    derivatives. The engine undoes broadcasting and restores the dtype. An input whose rule is `None`
    has no derivative. The op returns a tensor, or an ndarray if no input is a tensor.

    joint_rule: replaces `rules` for any number of inputs. `joint_rule(needs, g, out, *inputs, **options)`
        returns a list of gradients, which may hold `None` where `needs[i]` is false.
    elementwise: each output entry depends only on the matching input entries.
    discards: the op drops some entries, whose gradient is then 0 even if they were NaN.
    hint: how to fix operands whose shapes do not fit.
    """
    name = name or getattr(forward, "__name__", "op")
    forward, joint_rule = shielded(forward), shielded(joint_rule, writable=1)
    rules = tuple(shielded(rule, writable=0) for rule in rules)
    declared = Op(name, forward, rules, joint_rule, elementwise or _is_elementwise(forward), discards, hint)

    def apply(*operands: Any, **options: Any) -> Any:
        recording, _, _, watcher, tracer = current_modes()
        if tracer:
            operands = tuple(map(tracer.stand_in, operands))
        args: list[Array] = []
        parents: list[Node | None] = []
        first = None
        requires_grad = has_arrays = False
        for operand in operands:
            if isinstance(operand, Tensor):
                if operand._unmerged:
                    operand._read()  # raises: the tensor is stale
                args.append(operand._value)
                parents.append(operand._node)
                requires_grad = requires_grad or (recording and operand._node.requires_grad)
                first = operand if first is None else first
            else:
                args.append(operand)
                parents.append(None)
                has_arrays = has_arrays or type(operand) not in _NUMBERS

        # The caller may write to its arrays later, so the graph gets copies.
        if has_arrays:
            for i, arg in enumerate(args):
                if parents[i] is None and type(arg) not in _NUMBERS:
                    args[i] = as_array(arg, requires_grad)
        for key in options or ():
            if type(options[key]) not in _IMMUTABLE:
                options[key] = _snapshot(options[key], requires_grad)

        try:
            out = tracer.run(declared, args, options) if tracer else forward(*args, **options)
        except ValueError as error:
            if type(error) is ValueError:
                raise _explained(error, declared, args) from error
            raise
        if first is None:
            return out

        if type(out) is not np.float64 and (type(out) is not np.ndarray or out.dtype.kind != "f"):
            out = out if isinstance(out, np.floating) else as_array(out, copy=False)
            requires_grad = requires_grad and out.dtype.kind == "f"
        if requires_grad:
            if len(rules) != len(args) and not joint_rule:
                raise TypeError(
                    f"op `{name}` has {len(rules)} rules for {len(args)} inputs; name any options"
                )
            result = wrap(out, Node(True, declared, parents, args, options, out))
        else:
            if has_arrays and any(np.may_share_memory(out, a) for a, p in zip(args, parents) if not p):
                out = out.copy()
            result = wrap(out, Node(False))
        if out.base is not None and np.may_share_memory(out, first._value):
            result._base = first
        if watcher:
            watcher.check_forward(declared, args, out, result._node)
        return result

    apply.__name__ = name
    return apply


def _is_elementwise(forward: Callable[..., Array]) -> bool:
    return isinstance(forward, np.ufunc) and forward.signature is None


def _snapshot(option: Any, copy: bool) -> Any:
    """An option that later writes cannot reach: an index, a mask, or a container of them."""
    if type(option) in _IMMUTABLE or isinstance(option, Symbolic):
        return option
    if isinstance(option, Tensor):
        option._refuse_to_cut("passing it as an option", "pass it as a positional input with a rule")
        return option._read()
    if isinstance(option, np.ndarray):
        return np.array(option) if copy else option
    if type(option) in (tuple, list):
        return type(option)([_snapshot(item, copy) for item in option])
    if type(option) is dict:
        return {key: _snapshot(item, copy) for key, item in option.items()}
    return option


def _explained(error: ValueError, declared: Op, args: Sequence[Array]) -> ValueError:
    shapes = " and ".join(str(np.shape(arg)) for arg in args[:8])
    hint = declared.hint
    if declared.elementwise and "broadcast" in str(error):
        hint = "sizes must be equal or 1, counted from the last axis; add an axis with x[:, None], or reshape"
    if "read-only" in str(error):
        hint = "a forward function may not write to its inputs; copy them first"
    return ValueError(f"op `{declared.name}` on {shapes}: {str(error).strip()}" + (hint and f"\nFix: {hint}"))
