"""A user's function and arguments, recast as a function from float64 arrays to a list of outputs."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core import Array, Tensor, declare, no_grad
from ..core.access import become, node_of, restoring
from ..core.graph import Node, leading_to, next_serial, topological_order
from ..nn.module import Module, stored_tensors
from ..random import get_rng_state, repeating, set_rng_state
from ..transforms import vjp
from ..transforms.wrapping import unwrapped
from ..trees import leaves, leaves_with_paths, paired, tree_map, with_leaves

__tracebackhide__ = True

Function = Callable[..., Any]
Gradients = dict[int, Array | None]  # by index in the point; one that is skipped has no entry

TRIES = 20  # calls that must agree at the examples, as two small dropout masks can be equal by chance


class Misuse(ValueError):
    """A mistake in how the check was called, as opposed to a fault in the code under test."""


@dataclass(frozen=True)
class Problem:
    """`function(*point)` returns a list of outputs. It takes tensors, unless `gradient` is given."""

    function: Callable[..., list[Array]]
    point: Sequence[Array]
    names: Sequence[str]
    gradient: Callable[[Sequence[Array], Sequence[Array]], Gradients] | None = None  # of point and upstream
    # Undoes what `function` leaves changed. It spans the backward pass, where `checkpoint` calls again.
    restoring: Callable[[], AbstractContextManager[None]] = nullcontext
    takes_upstream: bool = True  # the gradient function of a loss does not

    def at(self, point: Sequence[Array]) -> "Problem":
        return replace(self, point=point)

    def outputs(self, point: Sequence[Array]) -> list[Array]:
        with self.restoring(), no_grad():
            outputs = self.function(*map(np.array if self.gradient else Tensor, point))
        return [out.numpy() if isinstance(out, Tensor) else np.array(out) for out in outputs]

    def flat_outputs(self, point: Sequence[Array]) -> Array:
        return np.concatenate(self.outputs(point), axis=None, dtype=np.float64)

    def backward(self, upstream: Sequence[Array]) -> Gradients:
        """The gradients under test."""
        with self.restoring():
            if self.gradient:
                return self.gradient([*map(np.array, self.point)], upstream)
            with no_grad():  # so that tensors which the function captures do not make tensors of the results
                return dict(enumerate(vjp(self.function, *self.point)[1](list(upstream))))

    def graph(self) -> list[Node]:
        """The nodes on the way from the point to the outputs, oldest first."""
        nodes: set[Node] = set()

        def record(*variables: Tensor) -> Array:
            since, targets = next_serial(), {node_of(variable) for variable in variables}
            for out in self.function(*variables):
                if isinstance(out, Tensor):
                    nodes.update(leading_to(targets, topological_order(node_of(out), since)))
            return 0.0

        if not self.gradient:
            with self.restoring():
                vjp(record, *self.point)
        return sorted(nodes, key=lambda node: node.serial)

    def differentiated(self, upstream: Sequence[Array]) -> "Problem":
        """The backward pass as a function of the point and of `upstream`, to check the next order."""
        count = len(self.point)

        def backward(*arrays: Tensor) -> list[Array]:
            return list(vjp(self.function, *arrays[:count])[1](list(arrays[count:])))

        names = ["upstream"] if len(upstream) == 1 else [f"upstream{i}" for i in range(len(upstream))]
        return Problem(backward, [*self.point, *upstream], [*self.names, *names], restoring=self.restoring)


def of_node(node: Node) -> tuple[Problem, list[int]]:
    """One recorded op on its own, and the positions of the arguments that it was differentiated for."""
    old = node.op
    assert old is not None
    apply = declare(old.forward, *old.rules, name=old.name, joint_rule=old.joint_rule, discards=old.discards)
    positions = [i for i, parent in enumerate(node.parents) if parent is not None and parent.requires_grad]

    def function(*variables: Tensor) -> list[Array]:
        given = dict(zip(positions, variables))
        return [apply(*(given.get(i, arg) for i, arg in enumerate(node.args)), **node.options)]

    names = _parameter_names(old.forward, len(node.args))
    point = [np.array(node.args[i], np.float64) for i in positions]
    return Problem(function, point, [names[i] for i in positions]), positions


class Call:
    """A function with its arguments. The floats among them, and modules' parameters, are the variables."""

    is_layer = False

    def __init__(self, f: Function, args: Sequence[Any], loss: Function | None, gradient: Function | None):
        self.f, self.gradient, self.loss = f, gradient, loss
        self.args = [_with_arrays(arg) for arg in args]
        self.leaves = leaves(self.args)
        self.rng_state = get_rng_state()
        f = unwrapped(f)
        if loss and not isinstance(f, Module):
            raise TypeError("`loss` goes with a module: gradcheck(model, x, target, loss=mse_loss)")
        self.signature = _parameter_names(f.forward if isinstance(f, Module) else f, len(args))
        self.names = [path for name, arg in zip(self.signature, self.args) for path in _paths(name, arg)]
        self.slots = self._variables()
        floats = [i for i, leaf in enumerate(self.leaves) if holds_floats(leaf)]
        self.skipped = [self.names[i] for i in floats if i not in self.slots]

        given = zip(self.names, map(unwrapped, self.leaves))
        modules = [(f"{path}.", leaf) for path, leaf in given if isinstance(leaf, Module)]
        if isinstance(owner := getattr(f, "__self__", f), Module):
            modules.append(("", owner))
        self.stored = {
            t: path + name for path, module in modules for name, t in stored_tensors(module).items()
        }
        self.parameters = [tensor for tensor in self.stored if tensor.requires_grad]

        point = [as_float64(x) for x in [*(self.leaves[i] for i in self.slots), *self.parameters]]
        if not any(x.size for x in point):
            raise ValueError(
                "nothing to differentiate: pass floats, float arrays, tensors that require a gradient or a "
                "module with parameters. Integers are passed on as they are, so write 2.0 for 2"
            )
        names = [*(self.names[i] for i in self.slots), *(self.stored[tensor] for tensor in self.parameters)]
        by_hand = self._gradients if gradient else None
        takes_upstream = self.is_layer or not gradient
        self.problem = Problem(self._outputs, point, names, by_hand, self._restoring, takes_upstream)

    def _variables(self) -> list[int]:
        """Which of the arguments' leaves to check."""
        return [i for i, leaf in enumerate(self.leaves) if _is_variable(leaf) and not self.loss]

    @np.errstate(all="ignore")
    def accepts(self, point: Sequence[Array]) -> bool:
        try:
            self.problem.outputs(point)
        except Exception:  # however `f` refuses a point, it is undefined there
            return False
        return True

    def batch_size(self, point: Sequence[Array]) -> int | None:
        """The length of the first array, or of the last for a loss, which ends in its data or targets."""
        arrays = [x for x in leaves(self.arguments(point)) if isinstance(x, np.ndarray | Tensor) and x.ndim]
        if not arrays:
            return None
        batch = arrays.pop(0 if self.problem.takes_upstream else -1)
        has_targets = not self.problem.takes_upstream and any(len(x) == len(batch) for x in arrays)
        return len(batch) if batch.ndim > 1 or has_targets else None

    def refuse_side_effects(self, point: Sequence[Array]) -> None:
        first = self.problem.flat_outputs(point)
        tries = TRIES if self.gradient and point is self.problem.point else 1
        for _ in range(tries):
            if not np.array_equal(first, self.problem.flat_outputs(point), equal_nan=True):
                raise ValueError(
                    f"{'forward' if self.is_layer else 'the function'} gave two results for the same "
                    "arguments. If it draws random numbers, seed them inside it, so that each call draws "
                    "the same: rng = np.random.default_rng(0)"
                )

    def arguments(self, variables: Sequence[Array]) -> list[Any]:
        """The arguments with `variables` in their places. Arrays are copies, which `f` may write to."""
        given = dict(zip(self.slots, variables))
        new = [given[i] if i in given else self._constant(leaf) for i, leaf in enumerate(self.leaves)]
        return list(with_leaves(self.args, new))

    def _constant(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | np.ndarray):
            return leaf
        array = as_float64(leaf) if leaf.dtype.kind == "f" else np.array(leaf)
        return Tensor(array) if isinstance(leaf, Tensor) and not self.gradient else array

    @contextmanager
    def _restoring(self) -> Iterator[None]:
        """Afterwards, the modules and the generator are as they were."""
        with restoring(self.stored), repeating(self.rng_state):
            yield

    def _install(self, variables: Sequence[Array]) -> None:
        """Put `variables` in the parameters' places, and make dropout repeat its draws."""
        set_rng_state(self.rng_state)
        given = dict(zip(self.parameters, variables[len(self.slots) :]))
        for tensor in self.stored:
            new = given[tensor] if tensor in given else self._constant(tensor)
            become(tensor, new if isinstance(new, Tensor) else Tensor(new))

    def _result(self, args: Sequence[Any]) -> Any:
        return self.loss(self.f(*args[:1]), *args[1:]) if self.loss else self.f(*args)

    def _outputs(self, *variables: Array) -> list[Array]:
        args = self.arguments(variables)
        self._install(variables)
        outputs = [out if isinstance(out, Tensor) else np.asarray(out) for out in leaves(self._result(args))]
        outputs = [out.copy() if isinstance(out, Tensor) and out in self.stored else out for out in outputs]
        if not (outputs := [out for out in outputs if out.dtype.kind == "f"]):
            raise ValueError("nothing to differentiate: the function returned no floats")
        if not self.problem.takes_upstream and (len(outputs) > 1 or outputs[0].size != 1):
            raise ValueError("with `gradient`, the function must return one number, such as the loss")
        return outputs

    def _gradients(self, variables: Sequence[Array], upstream: Sequence[Array]) -> Gradients:
        """The user's gradients. Only a `None` that stands for a whole argument, in a tuple, skips it."""
        assert self.gradient is not None
        self._install(variables)
        result = _with_arrays(self.gradient(*self.arguments(variables)))
        numbered = with_leaves(self.args, range(len(self.leaves)))
        for reading in ([result], result):  # the first argument's gradient, or one for each leading argument
            found: dict[int, Array | None] = {}
            try:
                for slots, grads in zip(numbered, reading):
                    if grads is not None:
                        found.update(paired(slots, grads))
                    elif reading is result and not isinstance(result, tuple):
                        found.update(dict.fromkeys(leaves(slots)))
            except (TypeError, ValueError):
                continue
            found = {i: found[slot] for i, slot in enumerate(self.slots) if slot in found}
            if found and not any(isinstance(g, list | tuple | dict) for g in found.values()):
                # The upstream gradient is 1, or 0 where the loss is not finite.
                weight = upstream[0].item()
                return {
                    i: None if g is None else np.asarray(weight * as_float64(g)) for i, g in found.items()
                }
        raise ValueError(
            "`gradient` must return the first argument's gradient, or a tuple with one for each argument, "
            f"nested like {tree_map(np.shape, self.args)}; it returned {tree_map(np.shape, result)}"
        )


def holds_floats(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | Tensor):
        return leaf.dtype.kind == "f"
    return isinstance(leaf, float | np.floating)


def _is_variable(leaf: Any) -> bool:
    return leaf.requires_grad if isinstance(leaf, Tensor) else holds_floats(leaf)


def as_float64(value: Any) -> Array:
    return (value if isinstance(value, Tensor) else Tensor(value)).numpy().astype(np.float64, copy=False)


def _with_arrays(tree: Any) -> Any:
    """Read a list of plain numbers with a float among them, such as [[1, 0.5]], as one array."""
    if isinstance(tree, list):
        kinds = {type(leaf) for leaf in leaves(tree)}
        if float in kinds and kinds <= {int, float}:
            with suppress(ValueError):  # rows of different lengths stay a list
                if holds_floats(array := np.array(tree)):  # and so does one that holds a dict or `None`
                    return array
        return [_with_arrays(item) for item in tree]
    if isinstance(tree, dict):
        return {key: _with_arrays(item) for key, item in tree.items()}
    return tuple(map(_with_arrays, tree)) if type(tree) is tuple else tree


def _paths(name: str, tree: Any) -> list[str]:
    return [name + "".join(f"[{key!r}]" for key in path) for path, _ in leaves_with_paths(tree)]


def _parameter_names(f: Function, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except ValueError:  # some of NumPy's functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if count == 1 and not names:
        return ["x"]
    return [names[i] if i < len(names) else f"arg{i}" for i in range(count)]
