"""The Python function around the machine code: it makes the results' arrays, and calls NumPy in between."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from typing import Any
from weakref import ref

import numpy as np

from ...core import Value
from ...expressions import Term
from ...primitives import kinds
from ...primitives.indexing import inverse
from ...primitives.kinds import Member
from ..instructions import OPAQUE, Function, Instruction
from ..numpy_code import checked_call, compile_to_numpy
from ..source import Writer, define
from .fusion import Loop
from .ir import Target
from .linking import Entry, MachineCode, write_layout_check
from .loops import Place
from .memory import ALIGNMENT, arranged
from .pieces import pieces_of
from .planning import Plan
from .tasks import InNumPy
from .threads import team
from .views import Buffer, View


class Runner(Writer):
    def __init__(self, function: Function, plan: Plan, loops: list[Loop], target: Target) -> None:
        super().__init__(
            [function.name, "arrays", "scratch", "walk", "spare", "code", "empty", "new_scratch"]
        )
        self.in_numpy: list[str] = []
        self._offsets, size = arranged(loops)
        self._scratch_views: dict[tuple[Any, ...], int] = {}
        self._operands: dict[Instruction, View] = {}
        self._arrays: dict[Buffer, str] = {plan.views[x].buffer: self.fresh("x") for x in function.inputs}
        inputs = [*self._arrays.values()]
        self._arrays |= {view.buffer: self.fresh("result") for view in plan.results}
        self._slots = {buffer: slot for slot, buffer in enumerate(self._arrays, 1)}

        each_input = [n for slot in range(1, len(inputs) + 1) for n in (slot, 0)]
        runs: list[list[list[Entry]]] = [[[((write_layout_check, len(inputs)), each_input)]]]
        calls: list[list[str]] = [[]]  # what NumPy does after each run
        for loop in loops:
            if isinstance(task := loop.tasks[0], InNumPy):
                calls[-1].append(self._numpy_line(task))
                continue
            if calls[-1]:
                runs, calls = [*runs, []], [*calls, []]
            runs[-1].append([(recipe, self._located(places)) for recipe, places in pieces_of(loop)])
        code = MachineCode((recipe for run in runs for pieces in run for recipe, _ in pieces), target)

        # A failed check leaves the inputs as they were, so NumPy can start again and say what is wrong.
        recovery = _Recovery(function)
        again = f"return {self.refer_to(recovery)}({', '.join(inputs)})"
        physical = [_in_order(name, function.layouts.get(x)) for name, x in zip(inputs, function.inputs)]
        lines = [f"{name} = {turned}" for name, turned in zip(inputs, physical) if name != turned]
        lines.append("scratch = spare.pop() if spare else new_scratch()")  # each thread takes one of its own
        for view in plan.results:
            shape = tuple(view.shape[i] for i in view.order()) if not view.fills_its_buffer() else view.shape
            lines.append(f"{self._arrays[view.buffer]} = empty({shape}, {self.refer_to(view.dtype)})")
        lines.append(f"arrays = (scratch[0], {', '.join(self._arrays.values())})")
        for kernels, after in zip(runs, calls):
            if any(len(pieces) > 1 for pieces in kernels):
                helped = partial(team().walk, code.walk_unlocked)
                walk = f"{self.refer_to(helped)}(arrays, {code.table(kernels, team().share)})"
            else:
                walk = f"walk(arrays, {code.table(kernels, 0)}, None)"
            lines += [f"if {walk}: spare.append(scratch); {again}", *after]
        lines.append("spare.append(scratch)")
        returned = [
            _in_order(self._arrays[v.buffer], None if v.fills_its_buffer() else inverse(v.order()))
            for v in plan.results
        ]
        lines.append(f"return [{', '.join(returned)}]")

        new_scratch = partial(_new_scratch, size, [*self._scratch_views])
        self.namespace |= {
            "walk": code.walk,
            "code": code,
            "spare": [],
            "new_scratch": new_scratch,
            "empty": np.empty,
        }
        run = define(function.name, inputs, lines, self.namespace)
        recovery.run = ref(run)
        self.run = np.errstate(all="ignore")(run) if any(calls) else run

    # Kernels

    def _located(self, places: list[Place]) -> list[int]:
        numbers = []
        for buffer, offset in places:
            if buffer.constant is not None and buffer not in self._slots:
                self._arrays[buffer], self._slots[buffer] = (
                    self.refer_to(buffer.constant),
                    len(self._slots) + 1,
                )
            numbers += [
                self._slots.get(buffer, 0),
                self._offsets.get(buffer, 0) + offset * buffer.dtype.itemsize,
            ]
        return numbers

    # NumPy's part

    def _numpy_line(self, task: InNumPy) -> str:
        step, out, self._operands = task.instruction, task.write, task.operands
        if step is None:
            return f"{self._array(task.write)}[...] = {self._array(task.reads[0])}"
        name = getattr(step.call.function, "__name__", step.primitive.name)
        self.in_numpy.append(f"{name} → {step.dtype}{list(step.shape)}")
        if out is None:  # a copy, as its parts may be views of our memory
            return f"{self.name(step)} = {self.refer_to(deepcopy)}({self.expression(step.call).text})"
        if step.primitive in (kinds.map_, kinds.matmul):
            return self.expression(step.call._replace(options={"out": Term(self._array(out))})).text
        return f"{self._array(out)}[...] = {self.expression(checked_call(self, step)).text}"

    def term(self, item: Any) -> Term:
        if type(item) is not Instruction or item not in self._operands:
            return super().term(item)
        is_number = item.primitive is OPAQUE and item.call.function == Member("item")
        return Term(self._array(self._operands[item]) + (".item()" if is_number else ""))

    def _array(self, view: Any) -> str:
        """Code for an ndarray over the view's entries."""
        buffer, size = view.buffer, view.dtype.itemsize
        offset, strides = (
            self._offsets.get(buffer, 0) + view.offset * size,
            tuple(n * size for n in view.strides),
        )
        if buffer.is_scratch:
            key = view.shape, view.dtype, offset, strides
            return f"scratch[{self._scratch_views.setdefault(key, len(self._scratch_views) + 1)}]"
        owner = self._arrays.get(buffer) or self.refer_to(buffer.constant)
        return f"np.ndarray({view.shape}, {self.refer_to(view.dtype)}, {owner}, {offset}, {strides})"


def _in_order(name: str, order: Any) -> str:
    return name if order is None or [*order] == sorted(order) else f"{name}.transpose({tuple(order)})"


def _new_scratch(size: int, views: list[tuple[Any, ...]]) -> list[Value]:
    block = np.empty(size + 2 * ALIGNMENT, np.uint8)
    block = block[-block.ctypes.data % ALIGNMENT :]
    return [
        block,
        *(np.ndarray(shape, dtype, block, offset, strides) for shape, dtype, offset, strides in views),
    ]


class _Recovery:
    """When the machine code declines: lay the inputs out as it needs, or let NumPy find the fault."""

    run: Callable[[], Any]  # a weak reference, so that no cycle keeps the code alive

    def __init__(self, function: Function) -> None:
        self._orders = [function.layouts.get(x) for x in function.inputs]
        self._in_numpy = cache(partial(compile_to_numpy, function))

    def __call__(self, *given: Value) -> Any:
        laid_out = [np.require(x, requirements=["C", "A", "E"]) for x in given]
        inputs = [
            x if order is None else x.transpose(inverse(order)) for x, order in zip(laid_out, self._orders)
        ]
        was_laid_out = all(a is b for a, b in zip(given, laid_out))
        return (self._in_numpy() if was_laid_out else self.run())(*inputs)
