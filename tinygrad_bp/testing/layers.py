"""A layer as courses write it, `out, cache = forward(x, w)` and `dx, dw = backward(dout, cache)`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..trees import Path, branches, leaves, leaves_with_paths, with_leaves
from .problem import TRIES, Call, Function, Gradients, Misuse, as_float64, holds_floats

__tracebackhide__ = True


class Layer(Call):
    """The variables are the floats among the positional arguments, but for those named in `skip`."""

    is_layer = True

    def __init__(
        self,
        forward: Function,
        backward: Function,
        args: Sequence[Any],
        options: Mapping[str, Any],
        skip: Collection[str],
    ) -> None:
        if not (callable(forward) and callable(backward)):
            raise TypeError("pass two functions and then the examples: check_layer(forward, backward, x, w)")
        self.options, self.skip = options, skip
        super().__init__(forward, args, None, backward)
        self.skipped += [name for name, option in options.items() if _is_float_array(option)]

    def _variables(self) -> list[int]:
        if unknown := [name for name in self.skip if name not in (*self.signature, *self.names)]:
            raise ValueError(f"cannot skip {unknown[0]!r}: the arguments are {', '.join(self.signature)}")
        self.paths = [path for path, _ in leaves_with_paths(self.args)]
        slots = []
        for slot, (path, leaf) in enumerate(zip(self.paths, self.leaves)):
            is_option = isinstance(self.args[path[0]], dict) and not _is_float_array(leaf)  # {"eps": 1e-5}
            if holds_floats(leaf) and not is_option and not self._is_excluded(slot):
                slots.append(slot)
        return slots

    def _is_excluded(self, slot: int) -> bool:
        """Whether a leaf is named in `skip`, or sits among options, as in {"mode": "test", "mean": mean}."""
        position = self.paths[slot][0]
        arg = self.args[position]
        has_mode = isinstance(arg, dict) and any(isinstance(item, str) for item in arg.values())
        return has_mode or self.names[slot] in self.skip or self.signature[position] in self.skip

    def refuse_side_effects(self, point: Sequence[Array]) -> None:
        args = self.arguments([np.array(x) for x in point])
        given = leaves(args)
        self._forward(args)
        for slot, (before, after) in enumerate(zip(leaves(self.arguments(point)), given)):
            is_input = isinstance(before, np.ndarray) and not self._is_excluded(slot)
            if is_input and (before.shape, before.tobytes()) != (after.shape, after.tobytes()):
                name = self.names[slot]
                raise ValueError(
                    f"forward changed its input `{name}`, which its caller may still need. Work on a copy, "
                    f"or pass skip={name!r} if it is a running statistic"
                )
        super().refuse_side_effects(point)
        if point is self.problem.point and self._is_backward_random():
            raise ValueError(
                "backward gave two results for the same arguments. If it needs forward's random numbers, "
                "such as a dropout mask, pass them in the cache"
            )

    def _is_backward_random(self) -> bool:
        ones = [np.ones(out.shape) for out in self.problem.outputs(self.problem.point)]
        try:
            runs = [np.concatenate(leaves(self.problem.backward(ones)), axis=None) for _ in range(TRIES)]
            return not np.allclose(runs, runs[0], equal_nan=True)
        except Exception:  # the check itself reports a backward pass that raises or returns nothing
            return False

    def _forward(self, args: Sequence[Any]) -> tuple[list[Any], Any]:
        """The outputs, of which an LSTM step has two, and the cache."""
        result = self.f(*args, **with_leaves(self.options, map(self._constant, leaves(self.options))))
        if not isinstance(result, tuple | list) or len(result) < 2:
            raise ValueError(f"forward must return `out, cache`, but returned one {type(result).__name__}")
        *outputs, cache = result
        if any(out is None for out in outputs):
            raise ValueError("forward returned None for an output; is it unfinished?")
        return outputs, cache

    def _result(self, args: Sequence[Any]) -> Any:
        return self._forward(args)[0]

    def _gradients(self, variables: Sequence[Array], upstream: Sequence[Array]) -> Gradients:
        assert self.gradient is not None
        self._install(variables)
        outputs, cache = self._forward(self.arguments(variables))
        supply = iter(upstream)
        douts = [np.array(next(supply)) if holds_floats(np.asarray(x)) else None for x in leaves(outputs)]
        by_position = self._by_position(self.gradient(*with_leaves(outputs, douts), cache))
        grads = [_follow(self.paths[slot], by_position) for slot in self.slots]
        return {i: None if grad is None else as_float64(grad) for i, grad in enumerate(grads)}

    def _by_position(self, result: Any) -> dict[int, Any]:
        """What `backward` returned, by the position of the argument that it is for."""
        checked = sorted({self.paths[slot][0] for slot in self.slots})
        excluded = {path[0] for slot, path in enumerate(self.paths) if self._is_excluded(slot)}
        if not isinstance(result, tuple | list) or (len(checked) == 1 and self._nests(checked[0], result)):
            return {checked[0]: result}
        # There may be places for skipped arguments too, or for every argument as in PyTorch.
        readings = [checked, sorted({*checked, *excluded}), range(max(len(self.args), len(result)))]
        found = dict(zip(next(r for r in readings if len(r) >= len(result)), result))
        if any(grad is not None for i, grad in found.items() if i not in {*checked, *excluded}):
            raise Misuse(
                f"backward returned {len(result)} gradients, but the inputs to check are "
                f"{', '.join(self.signature[i] for i in checked)}. Integers and keywords are options"
            )
        return found

    def _nests(self, position: int, result: Sequence[Any]) -> bool:
        """Whether `result` is the bare gradient of an argument that is itself a list of arrays."""
        arg = self.args[position]
        return isinstance(arg, tuple | list) and not isinstance(next(iter(result), None), tuple | list)


def _is_float_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | Tensor) and holds_floats(leaf)


def _follow(path: Path, tree: Any) -> Any:
    """What `path` leads to, or `None`."""
    for key in path:
        tree = dict(branches(tree) or ()).get(key)
    return tree
