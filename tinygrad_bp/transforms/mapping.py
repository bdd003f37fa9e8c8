"""`vmap`: run a function once, on tensors that each hold a whole batch and pass for one example.

The engine records the function as it would for one example. Three ops tie that graph to the one outside:
`enter` and `leave` hide and show the batch's axis, and `share` gives every example the same tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..core import Array, Node, Op, Tensor, declare
from ..core.access import node_of, op_of, value_of
from ..core.arrays import as_array, top_stand_in
from ..core.graph import Options, next_serial
from ..core.interpreter import Interpreter, at_work
from ..core.modes import current_modes, using
from ..core.tensor import wrap
from ..random import draw_uniform
from ..trees import branches, leaves, tree_map, with_leaves
from .batching import Batch, Batched
from .wrapping import in_place_of

T = TypeVar("T")


def _border(name: str, forward: Callable[..., Array], rule: Callable[..., Array]) -> Callable[..., Array]:
    """An op between a batch and the outside. Repairing NaNs here would mix the two, and it makes none."""
    return declare(
        forward, rule, name=name, careful_rule=lambda used, *args, **options: [rule(*args, **options)]
    )


_enter: Callable[..., Array] = _border(
    "vmap_enter", lambda x, batch: batch.of(x), lambda g, out, x, batch: _leave(g, batch=batch)
)
_leave: Callable[..., Array] = _border(
    "vmap_leave", lambda x, batch: batch.full(x), lambda g, out, x, batch: _enter(g, batch=batch)
)
# A backward pass inside `vmap` is one example's, and keeps its gradient. One outside wants all examples' sum.
_share: Callable[..., Array] = _border(
    "vmap_share",
    lambda x, batch: batch.of(batch.data(x)),
    lambda g, out, x, batch: g if batch.is_open else _total(g, batch=batch),
)
_total: Callable[..., Array] = _border(
    "vmap_total", lambda x, batch: batch.total(x), lambda g, out, x, batch: _share(g, batch=batch)
)
_BORDER = {*map(op_of, (_enter, _leave, _share, _total))}


def _level(x: Array) -> int:
    value = value_of(x)
    return value.level if type(value) is Batched else 0


def _open_level(value: Array) -> int:
    """The level under the batches that have ended."""
    while type(value) is Batched and not value.batch.is_open:
        value = value.content.data
    return _level(value)


class Mapper(Interpreter):
    """The interpreter of one call of a mapped function."""

    def __init__(self, size: int) -> None:
        super().__init__()
        around = at_work(Mapper)
        self.batch: Batch = Batch(size, around.batch.level + 1 if around else 1)
        self.batches: list[Batch] = [*(around.batches if around else ()), self.batch]
        self._since, self._written = next_serial(), set[Tensor]()

    def uses_stand_ins(self) -> bool:
        return True

    def run(self, function: Callable[[], T]) -> T:
        try:
            with using(interpreter=self, in_transform=True):
                return function()
        finally:
            self.batch.is_open = False

    def shared(self, x: Array, level: int) -> Array:
        """`x` for each example of the batches up to `level`, if a gradient has to find its way back to it."""
        if isinstance(x, Tensor) and x.requires_grad:
            for batch in self.batches[_level(x) : level]:
                x = _share(x, batch=batch)
        return x

    def shared_underneath(self, x: Array) -> Array:
        """The same in the backward pass of a `vmap` that has ended, whose batch lies on top of ours."""
        if not (isinstance(x, Tensor) and x.requires_grad) or _open_level(value_of(x)) >= self.batch.level:
            return x
        value = value_of(x)
        if type(value) is Batched and not value.batch.is_open:
            return _enter(self.shared_underneath(_leave(x, batch=value.batch)), batch=value.batch)
        return self.shared(x, self.batch.level)

    def enter(self, x: Array) -> Array:
        return _enter(self.shared(x, self.batch.level - 1), batch=self.batch)

    def leave(self, x: Array) -> Array:
        return _leave(self.shared(x, self.batch.level), batch=self.batch)

    def apply(self, op: Op, operands: Sequence[Array], options: Options) -> Array:
        if op.forward is draw_uniform:
            return self.batch.of(
                super().apply(op, (), options | {"shape": (self.batch.size, *options["shape"])})
            )
        records = current_modes().recording and any(
            isinstance(x, Tensor) and x.requires_grad for x in operands
        )
        if not records or op in _BORDER:
            return super().apply(op, operands, options)
        top = top_stand_in(map(value_of, leaves([operands, options]) if options else operands))
        if type(top) is not Batched:
            return super().apply(op, operands, options)
        if not top.batch.is_open:
            return super().apply(op, [*map(self.shared_underneath, operands)], options)
        result = super().apply(op, [self.shared(x, top.level) for x in operands], options)
        if result.requires_grad and _level(result) < top.level:  # the op ignored what was batched
            node = node_of(result)
            node.value = top.batch.of(top.batch.data(node.value))
            return wrap(node.value, node)
        return result

    def before_writing(self, tensor: Tensor, value: Array) -> None:
        if tensor in self._written or node_of(tensor).serial < self._since:
            self._written.add(tensor)
            if _level(value) >= self.batch.level:
                raise TypeError(
                    "vmap cannot update a tensor from outside it with a value for each example; return that "
                    "instead. For batch normalisation, call eval(), or pass the whole batch without vmap"
                )
        super().before_writing(tensor, value)


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `f` to each example of a batch, and stacks the results, without a loop.

    in_axes: the axis of the examples in the positional arguments. `None` gives every example the argument
        whole. A tuple has one entry for each argument, which may be nested like it. Keywords map axis 0.
    out_axes: the same for the results. `None` is for a result that is the same for every example.
    """

    def mapped(*args: Any, **options: Any) -> Any:
        given = leaves((args, options))
        axes = _axis_for_each((in_axes, 0), (args, options), "in_axes")
        inputs = [_whole(x) if axis is None else _examples_first(x, axis) for x, axis in zip(given, axes)]
        sizes = {len(x) for x, axis in zip(inputs, axes) if axis is not None}
        if len(sizes) != 1:
            raise ValueError(f"vmap needs one number of examples along `in_axes`, but found {sorted(sizes)}")
        mapper = Mapper(sizes.pop())

        def run() -> Any:
            entered = [x if axis is None else mapper.enter(x) for x, axis in zip(inputs, axes)]
            own_args, own_options = with_leaves((args, options), entered)
            output = f(*own_args, **own_options)
            axes_out = _axis_for_each(out_axes, output, "out_axes")
            return with_leaves(
                output, [_stacked(mapper, out, axis) for out, axis in zip(leaves(output), axes_out)]
            )

        return tree_map(_finished, mapper.run(run))

    return in_place_of(f, mapped, vmap, in_axes=in_axes, out_axes=out_axes)


def _axis_for_each(axes: Any, tree: Any, what: str) -> list[int | None]:
    """One axis for each leaf of `tree`. `axes` is nested like it, but may stop early."""
    if axes is None or isinstance(axes, int | np.integer):
        return [axes if axes is None else int(axes)] * len(leaves(tree))
    own, theirs = branches(axes), branches(tree)
    if own is None or theirs is None or dict(own).keys() != dict(theirs).keys():
        raise ValueError(f"`{what}` has {axes!r} for something nested like {tree_map(lambda _: ..., tree)}")
    return [axis for key, item in branches(tree) or () for axis in _axis_for_each(axes[key], item, what)]


def _whole(x: Any) -> Any:
    """An ndarray could not be indexed by a batch."""
    return Tensor(x) if x.__class__ is np.ndarray and x.dtype.kind in "biuf" else x


def _examples_first(x: Any, axis: int) -> Array:
    tensor: Array = x if isinstance(x, Tensor) else Tensor(x)
    if not -tensor.ndim <= axis < tensor.ndim:
        raise ValueError(f"vmap cannot map axis {axis} of an argument of shape {tensor.shape}; see `in_axes`")
    return np.moveaxis(tensor, axis, 0) if axis else tensor


def _stacked(mapper: Mapper, out: Any, axis: int | None) -> Array:
    if axis is None:
        if _level(out) == mapper.batch.level:
            raise ValueError("`out_axes` is None for a result that differs from example to example")
        return out
    stacked = mapper.leave(out if isinstance(out, Tensor) else wrap(as_array(out, copy=False), Node(False)))
    if not -stacked.ndim <= axis < stacked.ndim:
        raise ValueError(f"`out_axes` has {axis} for a result of shape {stacked.shape[1:]}")
    stacked = np.moveaxis(stacked, 0, axis) if axis else stacked
    return stacked.copy() if stacked.requires_grad else stacked


def _finished(out: Array) -> Array:
    return np.copy(value_of(out), order="C") if isinstance(out, Tensor) and not out.requires_grad else out
