"""`tb.op`: an op declared by a user, whose functions must not be able to change the graph's arrays."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, read_only, top_stand_in
from .dispatch import DIFFERENTIABLE, OTHER_UFUNCS, PLAIN
from .graph import Rule
from .record import declare
from .tensor import Tensor


def op(
    forward: Callable[..., Array],
    *rules: Rule | None,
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
    label: str = name or str(getattr(forward, "__name__", "op"))
    return declare(
        Shielded(forward, label),
        *(rule and Shielded(rule, label, writable=0) for rule in rules),
        name=label,
        joint_rule=joint_rule and Shielded(joint_rule, label, writable=1),
        elementwise=elementwise or (isinstance(forward, np.ufunc) and forward.signature is None),
        discards=discards,
        hint=hint,
    )


def register_ufunc(ufunc: np.ufunc, *rules: Rule | None) -> None:
    """Make `ufunc` itself differentiable, with one rule for each input, as in `tb.op`.

    This replaces any rules that it got from an earlier call, or as one of `scipy.special`'s.
    """
    if not isinstance(ufunc, np.ufunc) or ufunc.nout != 1:
        raise TypeError(f"{ufunc!r} is not a ufunc with one result; wrap it with tb.op")
    if ufunc in DIFFERENTIABLE or ufunc in PLAIN:
        raise ValueError(f"`{ufunc.__name__}` is built in; for other rules, declare a new op with tb.op")
    if len(rules) != ufunc.nin or not all(rule is None or callable(rule) for rule in rules):
        raise TypeError(f"`{ufunc.__name__}` needs a function or None for each of its {ufunc.nin} inputs")
    OTHER_UFUNCS[ufunc] = op(ufunc, *rules)


@dataclass(frozen=True)
class Shielded:
    """A function with read-only arguments, but for a copy of that at `writable`. Its result is copied."""

    __wrapped__: Callable[..., Any]
    __name__: str
    writable: int | None = None

    def __call__(self, *args: Any, **options: Any) -> Any:
        def call() -> Any:
            given = [_copied(arg) if i == self.writable else _protected(arg) for i, arg in enumerate(args)]
            return _copied(self.__wrapped__(*given, **{key: _protected(o) for key, o in options.items()}))

        stand_in = top_stand_in([*args, *options.values()])
        if stand_in is None or any(isinstance(arg, Tensor) for arg in args):
            return call()
        return stand_in.attempt(call, self, args, options)


def _protected(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_protected, item))
    return read_only(item) if top_stand_in([item]) is None else copy(item)


def _copied(item: Any) -> Any:
    if type(item) in (list, tuple):
        return [*map(_copied, item)]
    return copy(item) if isinstance(item, np.ndarray | Tensor) else item
