"""From instructions to tasks: give each result a layout in memory, and choose who computes it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.sums import LONG
from ...primitives import kinds
from ...primitives.kinds import Member, Shape, joint_shape
from ..instructions import CONSTANT, OPAQUE, Function, Instruction
from ..numpy_code import last_uses, may_overwrite
from .arithmetic import NATIVE_TYPES, is_native
from .ir import Target
from .tasks import Access, InNumPy, Move, Product, Step, Task, Transposition
from .views import Buffer, View, new_view, tiled_axes

_LONGEST_DOT = 8192  # beyond this, BLAS's blocks are more accurate too
_PANEL = 64  # columns
_RUN = 256  # terms of a long product
_CACHE = 2**19  # bytes
_FLOAT64 = np.dtype(np.float64)


class Plan:
    def __init__(self, function: Function, target: Target) -> None:
        # Multiplications in one product, from which BLAS takes over. Our kernels are tuned to wide vectors.
        self._large_product = 2**31 if target.vector_bytes >= 32 else 2**16
        self.tasks: list[Task] = []
        self.views: dict[Instruction, View] = {}
        self._copies: dict[tuple[View, tuple[int, ...]], View] = {}
        self._last_use = last_uses(function)
        for given in function.inputs:
            self.views[given] = new_view(given.shape, given.dtype, function.layouts.get(given))
            self.views[given].buffer.is_scratch = False
        for step in function.steps():
            view = self._planned(step)
            if view is not None:
                self.views[step] = view
        self.results = [self._result(result, function.layouts) for result in function.results]

    def _result(self, result: Instruction, layouts: dict[Instruction, Any]) -> View:
        view = self.views[result]
        order = view.order() if result in layouts and layouts[result] is None else None
        if not view.buffer.is_scratch or not view.fills_its_buffer(order):
            view = self._copy(view, new_view(view.shape, view.dtype, order))
        if order is not None:
            layouts[result] = order
        view.buffer.is_scratch = False
        return view

    def _planned(self, step: Instruction) -> View | None:
        primitive, options = step.primitive, step.options
        if primitive is CONSTANT:
            view = new_view(step.shape, step.dtype)
            view.buffer.is_scratch, view.buffer.constant = False, np.array(options["value"], order="C")
            return view
        if primitive is OPAQUE or 0 in step.shape or any(0 in x.shape for x in step.operands):
            return self._in_numpy(step)
        inputs = [self.views[operand] for operand in step.operands]
        if primitive.is_view:
            return self._view(step, inputs[0])
        if not all(x.dtype in NATIVE_TYPES for x in (step, *step.operands)):
            return self._in_numpy(step)
        if primitive in (kinds.map_, kinds.select, kinds.cast):
            operation = options.get("ufunc") or ("select" if primitive is kinds.select else "copy")
            if is_native(operation, [x.dtype for x in inputs], step.dtype, math.prod(step.shape)):
                return self._entry_by_entry(operation, inputs, step.shape, step.dtype)
        elif primitive is kinds.check:
            self._step("check", inputs[:1], None, inputs[0].order())
            return None
        elif primitive is kinds.reduce and is_native(options["ufunc"], [step.dtype] * 2, step.dtype, 1):
            return self._reduce(inputs[0], options["ufunc"], step.shape)
        elif primitive is kinds.matmul and step.dtype.kind == "f":
            return self._product(step, *inputs)
        elif primitive in (kinds.concatenate, kinds.fold, kinds.gather, kinds.scatter, kinds.place):
            return self._moved(step, inputs)
        return self._in_numpy(step)

    def _in_numpy(self, step: Instruction, inputs: Sequence[View] | None = None) -> View | None:
        if step.primitive is OPAQUE and step.call.function == Member("item"):
            return self.views[step.operands[0]]  # it becomes a number where it is used
        operands = (
            dict(zip(step.operands, inputs))
            if inputs
            else {x: self.views[x] for x in step.operands if x in self.views}
        )
        out = (
            None
            if step.dtype == object or step.primitive is kinds.check
            else new_view(step.shape, step.dtype)
        )
        self.tasks.append(InNumPy([*operands.values()], out, step, operands))
        return out

    # Views and copies

    def _view(self, step: Instruction, x: View) -> View:
        primitive, options = step.primitive, step.options
        if primitive is kinds.transpose:
            return x.transposed(options["axes"])
        if primitive is kinds.broadcast:
            return x.broadcast(step.shape)
        if primitive is kinds.slice_:
            return x.sliced(options["ranges"])
        if primitive is kinds.unfold:
            return x.unfolded(step.shape, options["axis"], options["step"], options["dilation"])
        view = x.reshaped(step.shape) or self._laid_out(x, range(len(x.shape))).reshaped(step.shape)
        assert view is not None
        return view

    def _laid_out(self, x: View, order: Sequence[int]) -> View:
        """A copy with its axes in this order, made once for all who need it."""
        key = x, tuple(order)
        if key not in self._copies:
            self._copies[key] = self._copy(x, new_view(x.shape, x.dtype, order))
        return self._copies[key]

    def _copy(self, x: View, out: View) -> View:
        if x.dtype not in NATIVE_TYPES or 0 in x.shape:
            self.tasks.append(InNumPy([x], out, None))
        elif _runs_across(x, out):
            self.tasks.append(Transposition([x], out))
        else:
            self._step("copy", [x], out, out.order())
        return out

    # Loops

    def _step(
        self, operation: Any, reads: Sequence[View], out: View | None, order: Sequence[int], **how: Any
    ) -> None:
        def accessed(view: View) -> Any:
            constant = view.buffer.constant
            if constant is not None and constant.size == 1:
                return constant.flat[0]
            return Access(view.buffer, view.offset, view.pattern(order))

        self.tasks.append(
            Step([*map(accessed, reads)], out and accessed(out), operation, math.prod(reads[0].shape), **how)
        )

    def _entry_by_entry(
        self, operation: Any, inputs: Sequence[View], shape: Shape, dtype: np.dtype[Any]
    ) -> View:
        reads = [x.broadcast(shape) for x in inputs]
        if math.prod(shape) == 1:
            out = new_view(shape, dtype)
            self._step(operation, reads, out, ())
            return out
        # The result is laid out like its largest operand, so that the loop visits both in memory's order.
        order = max(
            reads, key=lambda x: math.prod(n for n, stride in zip(x.shape, x.strides) if stride)
        ).order()
        out = new_view(shape, dtype, order)
        reads = [
            self._laid_out(x, order) if 0 not in x.strides and _runs_across(x, out) else x for x in reads
        ]
        self._step(operation, reads, out, order)
        return out

    def _copy_as(self, x: View, dtype: np.dtype[Any]) -> View:
        distinct = x.sliced(tuple(range(n if stride else 1) for n, stride in zip(x.shape, x.strides)))
        return self._entry_by_entry("copy", [distinct], distinct.shape, dtype).broadcast(x.shape)

    def _reduce(self, x: View, ufunc: np.ufunc, shape: Shape) -> View:
        if ufunc is np.add and x.dtype == np.float32 and math.prod(x.shape) > LONG * math.prod(shape):
            total = self._reduce(self._copy_as(x, _FLOAT64), ufunc, shape)
            return self._copy_as(total, x.dtype)
        out = new_view(shape, x.dtype, x.order())
        self._step("copy", [x], out.broadcast(x.shape), x.order(), combine=ufunc, is_first=True)
        return out

    def _product(self, step: Instruction, a: View, b: View) -> View | None:
        # BLAS is a last resort: afterwards its threads go on spinning, and keep ours from the cores.
        (rows, inner), columns = a.shape[-2:], b.shape[-1]
        is_large = rows * inner * columns >= self._large_product
        if not is_large and len(step.shape) == 2 and inner > 4 * _RUN and rows * columns <= 2**18:
            return self._product_in_runs(a, b)
        in_panels = min(rows, inner, columns) >= 4 * _PANEL and len(step.shape) == 2
        # Our plain kernel goes down the columns of b, and perhaps of a. That is slow far beyond the cache.
        is_far_apart = (
            inner * (columns if a.strides[-1] == 1 else max(rows, columns)) * step.dtype.itemsize
            > 16 * _CACHE
        )
        if is_large or inner > _LONGEST_DOT or (is_far_apart and not in_panels):
            usable = [x if 1 in x.strides[-2:] else self._laid_out(x, range(len(x.shape))) for x in (a, b)]
            return self._in_numpy(step, usable)
        out = new_view(step.shape, step.dtype)
        if in_panels:
            return self._product_in_panels(a, b, out)
        return self._plain_product(a, b, out)

    def _plain_product(self, a: View, b: View, out: View) -> View:
        (rows, inner), columns, written = a.shape[-2:], b.shape[-1], out
        is_worth_turning = inner < 256 or (rows >= 256 and columns >= _PANEL)  # b, for the faster kernel
        by_dots = a.strides[-1] == b.strides[-2] == 1 and (min(rows, columns) < 4 or not is_worth_turning)
        # Dot products go through all of a for every few columns, so a must be the smaller.
        is_too_tall = by_dots and columns < rows and rows * inner * a.dtype.itemsize > _CACHE
        if is_too_tall or (columns == 1 and a.strides[-2] == 1 and not by_dots):  # the same, turned over
            a, b, written = _turned(b), _turned(a), _turned(out)
        elif not by_dots and columns > 1 and b.strides[-1] != 1:
            b = self._laid_out(b, range(len(b.shape)))
        self.tasks.append(Product([x.broadcast(out.shape[:-2] + x.shape[-2:]) for x in (a, b)], written))
        return out

    def _product_in_runs(self, a: View, b: View) -> View:
        """Cut a long inner axis into runs that fit into the cache, and add up their products."""
        (rows, inner), columns = a.shape, b.shape[1]
        whole, rest = divmod(inner, _RUN)
        products = new_view((whole + (rest > 0), rows, columns), a.dtype)
        for first, count, length in [(0, whole, _RUN), (whole, 1, rest)]:
            if length:
                left, right = (_cut(x, axis, first * _RUN, count, length) for x, axis in ((a, 1), (b, 0)))
                out = products.part(0, range(first, first + count))
                self._plain_product(left, right, out)
        total = self._reduce(products, np.add, (1, rows, columns))
        return View(total.buffer, total.offset, total.shape[1:], total.strides[1:])

    def _product_in_panels(self, a: View, b: View, out: View) -> View:
        """Copy b so that each panel of its columns is one block, which stays in the cache while a goes by."""
        a = a if a.strides[1] == 1 else self._laid_out(a, (0, 1))
        columns = b.shape[1]
        whole = columns - columns % _PANEL
        for start, count, width in [(0, whole // _PANEL, _PANEL), (whole, 1, columns - whole)]:
            if width:
                panels, written = (_cut(x, 1, start, count, width) for x in (b, out))
                self.tasks.append(
                    Product([a.broadcast((count, *a.shape)), self._laid_out(panels, (0, 1, 2))], written)
                )
        return out

    # Moving entries

    def _moved(self, step: Instruction, inputs: list[View]) -> View:
        primitive, options, x = step.primitive, step.options, inputs[0]
        if primitive is kinds.concatenate:
            out, axis, start = new_view(step.shape, step.dtype), options["axis"], 0
            for i, part in enumerate(inputs, 1):
                self._copy(part, out.part(axis, range(start, start + part.shape[axis])))
                start += part.shape[axis]
                self.tasks[-1].is_part = i < len(inputs)  # so each copy can join the loop that makes its part
        elif primitive is kinds.fold:
            out = self._copy(_zeros(step.shape, step.dtype), new_view(step.shape, step.dtype))
            windows = out.unfolded(x.shape, options["axis"], options["step"], options["dilation"])
            self._step("copy", [x], windows, x.order(), combine=np.add)
        elif primitive is kinds.gather:
            out = new_view(step.shape, step.dtype)
            self.tasks.append(Move([x, *_together(inputs[1:])], out, is_gather=True))
        elif primitive is kinds.scatter and options["add"] and _is_long_scatter(x, inputs[2:]):
            total, values = (
                self._entry_by_entry("copy", [x], x.shape, _FLOAT64),
                self._copy_as(inputs[1], _FLOAT64),
            )
            self.tasks.append(Move([values, *_together(inputs[2:])], total, is_gather=False, add=True))
            out = self._copy_as(total, x.dtype)
        else:
            out = x if self._is_free(step, x) else self._copy(x, new_view(step.shape, step.dtype))
            if primitive is kinds.scatter:
                self.tasks.append(
                    Move([inputs[1], *_together(inputs[2:])], out, is_gather=False, add=options["add"])
                )
            elif options["add"]:
                part = out.sliced(options["ranges"])
                self._step("copy", inputs[1:], part, part.order(), combine=np.add)
            else:
                self._copy(inputs[1], out.sliced(options["ranges"]))
        return out

    def _is_free(self, step: Instruction, x: View) -> bool:
        """Whether `step` may write into its first operand."""
        if not x.buffer.is_scratch or not may_overwrite(step, self._last_use):
            return False
        self._copies = {key: copy for key, copy in self._copies.items() if key[0].buffer is not x.buffer}
        return True


def _runs_across(x: View, out: View) -> bool:
    """Whether the two are contiguous along different axes, both of them long."""
    if math.prod(x.shape) < 256 or x.dtype.itemsize < 4:
        return False
    axes = [tiled_axes(view.shape, view.strides) for view in (x, out)]
    return all(axes) and not {*axes[0]} & {*axes[1]}


def _is_long_scatter(x: View, indices: list[View]) -> bool:
    """Whether one entry may get more terms than float32 can add up."""
    return x.dtype == np.float32 and math.prod(_together(indices)[0].shape) > 4 * LONG


def _cut(x: View, axis: int, start: int, count: int, length: int) -> View:
    """A stack of neighbouring parts of a matrix, each of this `length` along `axis`."""
    shape = (length, x.shape[1]) if axis == 0 else (x.shape[0], length)
    return View(
        x.buffer, x.offset + start * x.strides[axis], (count, *shape), (length * x.strides[axis], *x.strides)
    )


def _turned(x: View) -> View:
    n = len(x.shape)
    return x.transposed([*range(n - 2), n - 1, n - 2])


def _zeros(shape: Shape, dtype: np.dtype[Any]) -> View:
    return View(Buffer(1, dtype, False, np.zeros((), dtype)), 0, shape, (0,) * len(shape))


def _together(indices: list[View]) -> list[View]:
    return [index.broadcast(joint_shape(*[index.shape for index in indices])) for index in indices]
