"""A jitted function in a graph: one step, whose rule is the compiled backward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from ..core import Array, Node, Op, Tensor, Value
from ..core.access import own_node
from ..core.backward import propagate
from ..core.discards import careful_gradients, graph_op, may_discard
from ..core.graph import leading_to, topological_order
from ..core.memory import forgotten
from ..core.modes import using
from ..core.shares import NoShare, Patch, working_dtype
from ..core.tensor import wrap
from ..primitives import kinds
from ..transforms.scope import weighted_sum
from ..trees import leaves
from .backends import Backend, Compiled
from .instructions import CONSTANT, INPUT, Function, Instruction, Unexpected, needed
from .symbols import Symbol, instruction_of
from .trace import Trace

_VARIANTS = 16  # backward passes, one for each choice of outputs

Variant = tuple[tuple[int, ...], bool]  # the outputs that have a gradient, and whether the pass is careful


@dataclass
class _Seeds(Patch):
    """The gradients of some outputs of one call, and which of their entries were used."""

    saved: list[Value]
    grads: dict[int, tuple[Array, Array]]

    def merge(self, patches: Sequence[Any], rest: Array, sender: Node | None) -> Array:
        return _Seeds(self.saved, {i: pair for patch in patches for i, pair in patch.grads.items()})


class _Hub(Node):
    """Stands behind several outputs. They hold the arrays, so a pass from one leaves the others usable."""

    __slots__ = ()
    released = property(lambda self: False, lambda self, value: None)


class Recorder:
    def __init__(self, name: str, trace: Trace, backend: Backend) -> None:
        self.name, self._trace, self._backend = name, trace, backend
        self.parts: list[Compiled] = []
        self.layouts: dict[Instruction, tuple[int, ...] | None] = {}
        self.saved: list[Instruction] = []
        self.reached: list[Tensor] = []
        self._variants: dict[Variant, tuple[Compiled, list[Tensor]]] = {}
        self._lock = Lock()
        # The leaves that the caller can see: those from before the call, and new ones that it is given.
        returned = [x for x in leaves(trace.output) if isinstance(x, Tensor) and own_node(x).op is None]
        self._leaves = {*(slot.shadow for slot in trace.slots.values()), *returned}
        self.outputs = self._differentiable_outputs()
        if not self.outputs:
            return
        everything = tuple(range(len(self.outputs))), False
        function, self.reached, discards = self._traced(everything)
        # What the forward pass computes anyway is saved. Other variants compute what more they need again.
        steps, end = trace.tape.instructions, trace.tape.end_of_forward or 0
        forward = {s for s in steps[:end] if not s.primitive.is_view and s.primitive is not CONSTANT}
        wanted = [*function.results, *function.checks]
        read = [*wanted, *(x for step in needed(wanted, forward | {*function.inputs}) for x in step.operands)]
        sources = [s for s in steps if s.primitive in (INPUT, kinds.random) and s not in function.inputs]
        self.saved = [*dict.fromkeys([*sources, *(step for step in read if step in forward)])]
        self._pending = {everything: (function, self.reached)}

        self._op = graph_op(name, discards)
        self._hub_op = Op(
            name, np.positive, joint_rule=lambda needs, g, *_: self._rule(g), discards=True, is_graph=True
        )

    def _differentiable_outputs(self) -> list[Tensor]:
        """Not those whose graph a `backward()` inside the function has released."""
        tensors = [
            x for x in leaves(self._trace.output) if isinstance(x, Tensor) and own_node(x).op is not None
        ]
        root = Node(True, parents=[*map(own_node, tensors)])
        spent: set[Node | None] = set()
        for node in reversed(topological_order(root)):
            if node.released or not spent.isdisjoint(node.parents):
                spent.add(node)
        return [tensor for tensor in dict.fromkeys(tensors) if own_node(tensor) not in spent]

    def _traced(self, variant: Variant) -> tuple[Function, list[Tensor], bool]:
        (chosen, careful), trace, tape = variant, self._trace, self._trace.tape
        outputs = [self.outputs[i] for i in chosen]
        seeds = [tape.input(np.ones(out.shape, working_dtype(out.dtype))) for out in outputs]
        masks = [tape.input(np.ones(out.shape, bool)) for out in outputs if careful]
        earlier, tape.careful = len(tape.checks), careful
        for check in tape.checks:  # each function makes its own
            tape.known.pop((check.primitive, check.operands, *check.options.values()), None)
        with using(interpreter=trace, recording=True, in_transform=False), np.errstate(all="ignore"):
            pairs = zip(outputs, [Symbol(tape, seed) for seed in seeds])
            root = weighted_sum(pairs, [Symbol(tape, mask) for mask in masks] if careful else None)
            order = topological_order(own_node(root))
            ends: dict[Node, Any] = {node: node.holder() for node in order if node.holder() in self._leaves}
            order, one = leading_to(ends.keys(), order), root.dtype.type(1)
            if not order:
                grads = {}
            elif careful:
                grads = careful_gradients(order, one, np.True_)
            else:
                grads = propagate(order, one.astype(working_dtype(one.dtype)), trace.apply_rules)
            shares: dict[Tensor, Array] = {}
            for node, leaf in ends.items():
                if node in grads:  # a tensor that was updated has a node for each version
                    shares[leaf] = shares[leaf] + grads[node] if leaf in shares else grads[node]
        results = [instruction_of(tape, share) for share in shares.values()]
        function = Function("backward", [*seeds, *masks], results, tape.checks[earlier:], self.layouts)
        return function, [*shares], may_discard(order)

    def forget_examples(self) -> None:
        trace = self._trace
        trace.tape.examples.clear()
        for slot in trace.slots.values():
            slot.example_grad = None
        for argument in trace.passed.values():
            del trace.slots[argument]
        trace.passed.clear()

    def record(
        self, parents: list[Node], inputs: list[Value], values: list[Value], saved: list[Value]
    ) -> list[Tensor]:
        """The tensors that one call returns."""
        if len(values) > 1:
            shapes = [forgotten(x.shape, x.dtype) for x in inputs]
            nothing = np.empty(0)
            parents, inputs = [_Hub(True, self._hub_op, parents, shapes, {}, nothing)], [nothing]
        results = []
        for position, value in enumerate(values):
            options = {"backward": partial(self._backward, saved, position)}
            results.append(wrap(value, Node(True, self._op, parents, [*inputs], options, value)))
        return results

    def _backward(self, saved: list[Value], position: int, used: Array, g: Array, out: Array) -> list[Array]:
        """The rule of one output. Several send their gradients to the hub, which runs one pass for all."""
        seeds = _Seeds(saved, {position: (g, used)})
        return self._rule(seeds) if len(self.outputs) == 1 else [seeds]

    def _rule(self, seeds: _Seeds) -> list[Array]:
        chosen = tuple(sorted(seeds.grads))
        grads, masks = zip(*(seeds.grads[i] for i in chosen))
        if all(mask is None for mask in masks):
            try:
                return self._run((chosen, False), grads, seeds.saved)
            except Unexpected:
                pass
        used = [np.ones(g.shape, bool) if mask is None else mask for g, mask in zip(grads, masks)]
        return self._run((chosen, True), [*grads, *used], seeds.saved)

    def _run(self, variant: Variant, given: Sequence[Array], saved: list[Value]) -> list[Array]:
        compiled, reached = self._variants.get(variant) or self._compile(variant, saved)
        shares = compiled.run(*given, *saved)
        if reached is self.reached:
            return list(shares)
        by_leaf = dict(zip(reached, shares))
        return [by_leaf.get(leaf, NoShare()) for leaf in self.reached]

    def _compile(self, variant: Variant, saved: list[Value]) -> tuple[Compiled, list[Tensor]]:
        with self._lock:
            with self._trace.tape.for_a_while(zip(self.saved, saved)):
                function, reached = (
                    self._pending.pop(variant) if variant in self._pending else self._traced(variant)[:2]
                )
            function.inputs += self.saved
            if len(self._variants) >= _VARIANTS:
                self.parts.remove(self._variants.pop(next(iter(self._variants)))[0])
            self._variants[variant] = found = self._backend(function), reached
            self.parts.append(found[0])
            return found
