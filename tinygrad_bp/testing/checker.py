"""`gradcheck`: check one point at each order, and trace a failure to the op that caused it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Array
from ..core.arrays import StandIn
from ..core.memory import Forgotten
from . import messages
from .comparison import Comparison, compare, random_upstream
from .problem import Call, Function, Problem, of_node


class WrongGradient(AssertionError):
    """A gradient differs from finite differences by far more than their error."""


class Inconclusive(AssertionError):
    """Finite differences could confirm nothing, so the check did not pass."""


@dataclass(frozen=True)
class Report:
    """How many entries and random directions a passed check confirmed, and how many it could not judge."""

    right: int
    inconclusive: int


def gradcheck(
    f: Function,
    *args: Any,
    order: int = 1,
    loss: Function | None = None,
    gradient: Function | None = None,
    seed: int = 0,
) -> Report:
    """Check the derivatives of `f` at `args`, up to `order`, against finite differences in float64.

    It checks floats, float arrays, tensors that require a gradient and modules' parameters, at any depth
    of lists, tuples and dicts. Other arguments, such as integers, reach `f` as they are. It raises an
    `AssertionError` if an entry is wrong or none is conclusive, and changes nothing that it is given.

    loss: if `f` is a module, check the parameters of `loss(f(args[0]), *args[1:])`.
    gradient: hand-written backpropagation to check in place of the engine's. `f` then takes ndarrays and
        returns a number. `gradient(*args)` returns the first argument's gradient, or a tuple of gradients
        for the leading arguments, with `None` for any to skip.
    seed: picks the upstream gradient and the random directions.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    call = Call(f, args, loss, gradient)
    return check_point(call, call.problem.point, order, seed)


@np.errstate(all="ignore")  # steps leave the domain, and overflow
def check_point(call: Call, point: Sequence[Array], order: int, seed: int, label: str = "at") -> Report:
    __tracebackhide__ = True
    problem = call.problem.at(point)
    _refuse_bad_input(problem, order)
    right = inconclusive = 0
    for level, found in enumerate(_each_order(problem, order, seed), 1):
        if found.failed and (lines := _diagnosis(problem, found, level, seed, label)):
            options = {"order": level > 1 and level, "gradient": call.gradient and "gradient", "seed": seed}
            lines += messages.reproduction(call, point, options)
            raise WrongGradient("\n  ".join(lines)) from found.error
        if not found.count("right"):
            raise Inconclusive(
                f"Nothing was conclusive at order {level}: at every entry the function is undefined, has a "
                f"kink, overflows or is lost in rounding. Try another point than "
                f"{messages.case(problem.names, point)}"
            )
        right += found.count("right")
        inconclusive += found.count("inconclusive") + found.count("wrong")
    if not (problem.gradient or problem.graph()):
        raise Inconclusive("There is nothing to differentiate: no op leads from the arguments to the output")
    return Report(right, inconclusive)


def _refuse_bad_input(problem: Problem, order: int) -> None:
    if not isinstance(order, int | np.integer) or order < 1:
        raise ValueError(f"`order` must be 1, 2 or a higher integer, not {order!r}")
    if problem.gradient and order > 1:
        raise ValueError("a hand-written `gradient` is a first derivative, so `order` must be 1")
    first, second = (problem.flat_outputs(problem.point) for _ in range(2))
    if not np.array_equal(first, second, equal_nan=True):
        raise ValueError(
            "the function gave two results for the same arguments; seed its randomness inside it"
        )


def _each_order(problem: Problem, order: int, seed: int) -> Iterator[Comparison]:
    rng = np.random.default_rng(seed)
    for _ in range(order):
        try:
            upstream = random_upstream(problem, rng)
        except Exception as error:  # the forward pass has run before, so this is a rule's fault
            yield Comparison(problem, [], error=error)
            return
        yield (found := compare(problem, upstream, rng))
        if not found.count("right"):
            return
        problem = problem.differentiated(found.upstream)


def _first_failure(problem: Problem, order: int, seed: int) -> Comparison | None:
    return next((found for found in _each_order(problem, order, seed) if found.failed), None)


def _diagnosis(problem: Problem, found: Comparison, order: int, seed: int, label: str) -> list[str]:
    """The lines that report a failure, or none if a kink inside the function explains it."""
    case = f"{label}: {messages.case(problem.names, problem.point)}"
    graph = problem.graph()
    for node in graph:
        can_rerun = any(node.parents) and not any(
            isinstance(x, Forgotten | StandIn) for x in (node.value, *node.args)
        )
        if node.op is None or node.op.is_graph or not can_rerun:
            continue
        alone, positions = of_node(node)
        if fault := _first_failure(alone, order, seed):
            faulty = [f", argument {positions[i]}" for i in fault.having("wrong") if i < len(positions)]
            lines = [f"Wrong gradient in op `{node.op.name}`{''.join(faulty[:1])}, order {order}"]
            inputs, own = messages.case(alone.names, alone.point), alone.point
            if len(own) == len(problem.point) and all(map(np.array_equal, own, problem.point)):
                lines.append(f"{label}: {inputs}")
            else:
                lines += [case, f"the op's inputs: {inputs}"]
            return lines + _plainest_findings(fault, alone, seed)

    # No op is wrong on its own. relu(x) - relu(-x) at 0 is then told from a cut graph by moving a little.
    if not (found.error or found.misshapen or problem.gradient):
        rng = np.random.default_rng(seed)
        nearby = [np.asarray(x + rng.uniform(1e-4, 1e-3, x.shape) * (x + (x == 0))) for x in problem.point]
        if not _first_failure(problem.at(nearby), order, seed):
            return []
    names = [found.problem.names[i] for i in sorted(found.misshapen + found.having("wrong"))]
    lines = [f"Wrong gradient{' for ' * bool(names)}{', '.join(names)}, order {order}", case]
    lines += _plainest_findings(found, problem, seed)
    if not (problem.gradient or found.error):
        closed = [node.op.name for node in graph if node.op and node.op.is_graph]
        closed += ["vmap" for node in graph if isinstance(node.value, StandIn)]
        lines.append(
            f"hint: the ops inside `{closed[0]}` are hidden; check without it to learn which is wrong"
            if closed
            else "hint: no op is wrong on its own; does .detach(), .data, .item() or .numpy() cut the graph?"
        )
    return lines


def _plainest_findings(found: Comparison, original: Problem, seed: int) -> list[str]:
    """Upstream gradients of ones give numbers that one can check by hand, so use them if they fail too."""
    if found.error or original.gradient:
        return messages.findings(found)
    earlier = found.problem.point[len(original.point) :]  # the upstream gradients of lower orders
    problem = found.problem.at([*original.point, *map(np.ones_like, earlier)])
    plain = compare(problem, [*map(np.ones_like, found.upstream)], np.random.default_rng(seed))
    if plain.having("wrong") == found.having("wrong"):
        return messages.findings(plain)
    return messages.findings(found, hint="right only if the upstream gradient `g` is all ones; check its use")
