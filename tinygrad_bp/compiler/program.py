"""One trace as a function to call: check that it fits, fetch the inputs, run, and only then write.

That function is generated too, because a loop over the same steps would cost more than a small network.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np

from ..core import Node, Op, Tensor, access
from ..core.access import own_node, value_of
from ..core.arrays import as_array
from ..core.modes import current_modes, this_thread
from ..core.tensor import wrap
from ..random import draw_uniform
from ..trees import branches, leaves
from .backends import Backend, Compiled
from .guards import Guard, same
from .instructions import Function, Instruction, Unexpected
from .recording import Recorder
from .source import Writer, define
from .symbols import Symbol, instruction_of
from .trace import STATIC, Slot, Trace, is_array, refusing_randomness, trace_purely

MISS = object()  # what a program returns if it does not fit the call

Entry = Callable[..., Any]  # (args, options, draws=None) → the result


class Program:
    def __init__(
        self,
        f: Callable[..., Any],
        args: Sequence[Any],
        options: Any,
        backend: Backend,
        careful: bool,
        retry: Entry,
    ) -> None:
        """`retry` takes over a call that meets what the trace took to be rare."""
        name = getattr(f, "__name__", "jit").replace("<lambda>", "jit")
        trace, guard = trace_purely(f, args, options, careful=careful)
        checks = [*trace.tape.checks]
        with refusing_randomness(guard):
            recorder = Recorder(name, trace, backend)
        writer = _EntryWriter(trace, recorder, retry)
        writer.write_guards(Guard(guard.roots) if recorder.outputs else guard, args, options)
        writer.write_effects()
        function = Function("forward", [*writer.inputs], [*writer.results], checks, recorder.layouts)
        self.parts: list[Compiled] = recorder.parts
        self.parts.insert(0, backend(function))
        self.entry: Entry = writer.finished(self.parts[0])
        recorder.forget_examples()


class _EntryWriter(Writer):
    def __init__(self, trace: Trace, recorder: Recorder, retry: Entry) -> None:
        super().__init__(["args", "options", "draws", "call"])
        self.trace, self.recorder, self._retry = trace, recorder, retry
        self.inputs: dict[Instruction, str] = {}
        self.results: list[Instruction] = []
        self._result_names: list[str] = []
        self._shared: dict[Instruction, str] = {}
        self._mutable: set[Instruction] = set()  # inputs that the caller may write to later
        self._tensors: dict[Slot, str] = {}
        self._before: list[str] = []
        self._after: list[str] = []

    def require(self, condition: str) -> None:
        self._before.append(f"if not ({condition}): return {self.refer_to(MISS)}")

    def local(self, code: str, lines: list[str]) -> str:
        lines.append(f"{(name := self.fresh('v'))} = {code}")
        return name

    # Before the run

    def write_guards(self, guard: Guard, args: Sequence[Any], options: Any) -> None:
        trace, refer = self.trace, self.refer_to
        self.require(f"{refer(this_thread)}.modes.get() == {refer(current_modes())}")
        self._own = {key for tensor, key in trace.passed.items() if key is not tensor}
        self._captured = refer(frozenset([*guard.paths, *trace.slots]) - self._own)
        self._arguments = iter(trace.arguments)
        self._match("args", tuple(args), is_known_type=True)
        self._match("options", options, is_known_type=True)
        for template, *objects in guard.conditions:
            self.require(template.format(*map(refer, objects)))
        for tensor, slot in trace.slots.items():
            self._fetch(slot, self._tensors.get(slot) or self._tensors.setdefault(slot, refer(tensor)))

    def _match(self, name: str, given: Any, is_known_type: bool = False) -> None:
        """Require that `name` is like the argument that was traced, and note the inputs in it."""
        refer = self.refer_to
        if (items := branches(given)) is not None:
            if not is_known_type:
                self.require(f"type({name}) is {refer(type(given))}")
            is_dict = isinstance(given, dict) and given
            self.require(
                f"{refer(same)}([*{name}], {refer([*given])})" if is_dict else f"len({name}) == {len(given)}"
            )
            for key, item in items:
                self._match(
                    self.local(f"{name}[{key if type(key) is int else refer(key)}]", self._before), item
                )
        elif isinstance(given, Tensor):
            self._match_tensor(name, given)
        elif is_array(given):
            instruction = next(self._arguments)
            assert isinstance(instruction, Instruction)
            self.require(f"type({name}) is {refer(type(given))} and {self._has_type(name, given)}")
            if type(given) is not np.ndarray:
                name = self.local(f"{refer(as_array)}({name}, False)", self._before)
            self.inputs[instruction] = name
            self._mutable.add(instruction)
        else:
            is_plain = isinstance(given, (*STATIC, slice, complex, np.dtype, range))
            or_equal = f" or {refer(same)}({name}, {refer(given)})" if is_plain else ""
            self.require(f"{name} is {refer(given)}{or_equal}")

    def _match_tensor(self, name: str, given: Tensor) -> None:
        slot = next(self._arguments)
        assert isinstance(slot, Slot)
        if slot in self._tensors:
            self.require(f"{name} is {self._tensors[slot]}")
        elif self.trace.passed[given] is given:
            self.require(f"{name} is {self.refer_to(given)}")
        else:
            self.require(f"isinstance({name}, {self.refer_to(Tensor)}) and {name} not in {self._captured}")
            self.require(f"{name}.shape == {given.shape}")
            if not given.shape and not slot.required:  # `+=` changes a 0-d array, and replaces a scalar
                value = access.READ_VALUE.format(name)
                self.require(f"type({value}) is {self.refer_to(type(value_of(given)))}")
            if self._tensors:
                self.require(f"{name} not in {{{', '.join(self._tensors.values())}}}")
        self._tensors.setdefault(slot, name)

    def _has_type(self, name: str, like: Any) -> str:
        return f"{name}.shape == {like.shape} and {name}.dtype == {self.refer_to(like.dtype)}"

    def _fetch(self, slot: Slot, tensor: str) -> None:
        value = self.inputs[slot.value] = self.local(access.READ_VALUE.format(tensor), self._before)
        dtype = self.refer_to(slot.value.dtype)
        self.require(f"{value}.dtype is {dtype} or {value}.dtype == {dtype}")
        if slot.value.dtype.kind == "f":
            self.require(f"{'' if slot.required else 'not '}{access.READ_NODE.format(tensor)}.requires_grad")
        if slot.shadow.has_new_gradient():
            self.require(f"{access.READ_NODE.format(tensor)}.op is None")
        if slot.had_grad is not None:
            grad = self.local(access.READ_GRADIENT.format(tensor), self._before)
            if slot.grad:
                self.require(f"{grad} is not None and {self._has_type(grad, slot.grad)}")
                self.inputs[slot.grad] = grad
                self._mutable.add(slot.grad)
            else:
                self.require(f"{grad} is None")

    # After the run

    def _own_array(self, instruction: Instruction) -> str:
        self.results.append(instruction)
        self._result_names.append(self.fresh("v"))
        return self._result_names[-1]

    def _shared_array(self, value: Any) -> str:
        """An array that nobody will write to, so it may serve several tensors, or be an input."""
        if not isinstance(value, Symbol | Instruction):
            return self.refer_to(copy(value))
        instruction = value if isinstance(value, Instruction) else instruction_of(self.trace.tape, value)
        if instruction in self.inputs:
            return self.inputs[instruction] + (".copy()" if instruction in self._mutable else "")
        if instruction not in self._shared:
            self._shared[instruction] = self._own_array(instruction)
        return self._shared[instruction]

    def write_effects(self) -> None:
        self.inputs |= {draw: self.fresh("v") for draw in self.trace.tape.draws}
        writes, reached = [], {*self.recorder.reached}
        for slot, tensor in self._tensors.items():
            value = value_of(slot.shadow)
            is_thawed = not slot.required and slot.shadow in reached  # before the step is recorded
            if is_thawed:
                self._after.append(f"{tensor}.requires_grad = True")
            if slot.shadow.requires_grad != (slot.required or is_thawed):
                writes.append(f"{tensor}.requires_grad = {slot.shadow.requires_grad}")
            if type(value) is not Symbol or value.content is not slot.value:
                writes.append(access.WRITE_VALUE.format(tensor, self._shared_array(value)))
            if slot.shadow.has_new_gradient():
                writes.append(
                    access.WRITE_GRADIENT.format(tensor, self._shared_array(slot.shadow.new_gradient()))
                )
        self._outputs: dict[Tensor, str] = {slot.shadow: tensor for slot, tensor in self._tensors.items()}
        tensors = [*dict.fromkeys(leaf for leaf in leaves(self.trace.output) if isinstance(leaf, Tensor))]
        values = {
            tensor: self._shared_array(value_of(tensor)) for tensor in tensors if tensor not in self._outputs
        }
        recorded = {*self.recorder.outputs}
        for output, name in values.items():
            if output not in recorded:
                self._write_tensor(output, name)
        self._write_recorded(values)
        for output in values:
            self._write_attributes(output)
        returned = self._returned(self.trace.output)
        self._after += [*"\n".join(writes).splitlines(), f"return {returned}"]

    def _write_recorded(self, values: dict[Tensor, str]) -> None:
        recorder = self.recorder
        if recorder.outputs:
            for instruction in recorder.saved:
                if instruction not in self.inputs and instruction not in self._shared:
                    recorder.layouts[instruction] = None  # only the backward pass will read it
            parents = [access.READ_NODE.format(self._outputs[leaf]) for leaf in recorder.reached]
            arrays = values | {slot.shadow: self.inputs[slot.value] for slot in self._tensors}
            inputs = [arrays[leaf] for leaf in recorder.reached]
            outputs = [values[tensor] for tensor in recorder.outputs]
            lists = parents, inputs, outputs, map(self._shared_array, recorder.saved)
            arguments = ", ".join(f"[{', '.join(items)}]" for items in lists)
            self._outputs |= {tensor: self.fresh("v") for tensor in recorder.outputs}
            targets = ", ".join(self._outputs[tensor] for tensor in recorder.outputs)
            self._after.append(f"[{targets}] = {self.refer_to(recorder)}.record({arguments})")

    def _write_tensor(self, tensor: Tensor, value: str) -> None:
        node = own_node(tensor)
        if isinstance(value_of(tensor), np.generic) and not node.requires_grad:
            value = self.local(f"{value}[()]", self._after)  # so that `+=` makes a new tensor, as without jit
        is_spent = node.op is not None  # a backward pass inside the function has released its graph
        op = self.refer_to(Op(self.recorder.name, np.positive, is_graph=True)) if is_spent else None
        own = self.local(
            f"{self.refer_to(Node)}({node.requires_grad}, {op}, (), [], {{}}, {value})", self._after
        )
        if is_spent:
            self._after.append(f"{own}.released = True")
        self._outputs[tensor] = self.local(f"{self.refer_to(wrap)}({value}, {own})", self._after)

    def _write_attributes(self, tensor: Tensor) -> None:
        if tensor.name is not None:
            self._after.append(f"{self._outputs[tensor]}.name = {self.refer_to(tensor.name)}")
        if (grad := access.gradient_of(tensor)) is not None:
            self._after.append(access.WRITE_GRADIENT.format(self._outputs[tensor], self._shared_array(grad)))

    def _returned(self, item: Any) -> str:
        if isinstance(item, dict):
            pairs = (f"{self.refer_to(key)}: {self._returned(part)}" for key, part in item.items())
            return "{" + ", ".join(pairs) + "}"
        if branches(item) is not None:
            parts = "".join(f"{self._returned(part)}, " for part in item)
            if isinstance(item, list):
                return f"[{parts}]"
            return f"{self.refer_to(type(item))}({parts})" if hasattr(item, "_make") else f"({parts})"
        if isinstance(item, Tensor):
            return self._outputs[item]
        if type(item) is Symbol:
            array = self._own_array(instruction_of(self.trace.tape, item))
            if item.kind is np.ndarray:
                return array
            return f"{array}[()]" if issubclass(item.kind, np.generic) else f"{array}.item()"
        return self.refer_to(copy(item)) + (".copy()" if isinstance(item, np.ndarray) else "")

    def finished(self, compiled: Compiled) -> Entry:
        refer, draws = self.refer_to, self.trace.tape.draws
        drawing = ", ".join(f"{refer(draw_uniform)}({draw.shape})" for draw in draws)
        run = f"{refer(compiled.run)}({', '.join(self.inputs.values())})"
        lines = [
            "try:",
            *(f"    {line}" for line in self._before),
            f"except (AttributeError, LookupError, ValueError): return {refer(MISS)}  # something is gone",
            f"[{', '.join(self.inputs[x] for x in draws)}] = draws = draws or [{drawing}]" if draws else "",
            "try:",
            f"    [{', '.join(self._result_names)}] = {run}",
            f"except {refer(Unexpected)}: return {refer(self._retry)}(args, options, draws)",
            *self._after,
        ]
        return define("call", ["args", "options", "draws=None"], lines, self.namespace)
