"""Judge one point at each order, set aside what is no evidence, and trace a fault to its op."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core import Array
from ..core.arrays import StandIn
from ..core.graph import Node
from ..core.memory import Forgotten
from .comparison import Comparison, compare, random_upstream
from .precision import is_staircase, leaves_range, tamed
from .problem import Call, Problem, of_node
from .results import Report, Result, having, merged

__tracebackhide__ = True


class Culprit(NamedTuple):
    """An op that fails on its own. `positions` says which of its arguments `problem` varies."""

    name: str
    problem: Problem
    positions: list[int]
    found: Comparison


@dataclass(frozen=True)
class Outcome:
    """What one point showed: a comparison for each order, up to the first that did not pass."""

    problem: Problem
    seed: int
    levels: list[Comparison]
    culprit: Culprit | None = None

    @property
    def last(self) -> Comparison:
        return self.levels[-1]

    @property
    @np.errstate(all="ignore")
    def passed(self) -> bool:
        """Whether every order was confirmed, for a function whose output depends on its arguments."""
        is_confirmed = not self.last.failed and self.last.count("right")
        return bool(is_confirmed and (self.problem.gradient or self.problem.graph()))

    @property
    def wrong(self) -> set[str]:
        return set(having("wrong", self.last.results()))

    def added_to(self, report: Report) -> Report:
        """`report` with this point's evidence."""
        for found in self.levels:
            # The upstream gradient of a lower order is no argument, so it is named only if it is at fault.
            new = {
                name: result
                for name, result in found.results().items()
                if name in self.problem.names or result.verdict == "wrong"
            }
            report = Report(
                report.right + found.count("right"),
                report.inconclusive + found.count("inconclusive"),
                merged(report.arguments, new),
            )
        return report


def empty_report(call: Call) -> Report:
    return Report(0, 0, dict.fromkeys([*call.problem.names, *call.skipped], Result("skipped")))


def examine(call: Call, point: Sequence[Array], order: int, seed: int, brief: bool = False) -> Outcome:
    """`brief` leaves each array at its first wrong entry, which is all that a search needs."""
    if not isinstance(order, int | np.integer) or order < 1:
        raise ValueError(f"`order` must be 1, 2 or a higher integer, not {order!r}")
    if call.gradient and order > 1:
        raise ValueError("a hand-written `gradient` is a first derivative, so `order` must be 1")
    problem, levels = call.problem.at(point), []
    with np.errstate(all="ignore"):  # steps leave the domain, and overflow
        call.refuse_side_effects(point)
        for found in _each_order(problem, order, seed, brief):
            levels.append(found)
            if not found.failed:
                continue
            if culprit := _culprit(problem, len(levels), seed, brief):
                return Outcome(problem, seed, levels, culprit)
            for index in _spoilt(problem, found, len(levels), seed):
                found.set_aside(index, "right", "wrong")
            if found.failed and _is_hidden_kink(problem, found, len(levels), seed):
                for index in found.wrong:
                    found.set_aside(index, "wrong")
            if found.failed:
                break
    return Outcome(problem, seed, levels)


def _each_order(problem: Problem, order: int, seed: int, brief: bool) -> Iterator[Comparison]:
    rng = np.random.default_rng(seed)
    for _ in range(order):
        try:
            upstream = random_upstream(problem, rng)
        except Exception as error:  # the forward pass has run before, so this is a rule's fault
            yield Comparison(problem, [], error=error)
            return
        yield (found := compare(problem, upstream, rng, brief))
        if not found.count("right"):
            return
        problem = problem.differentiated(found.upstream)


def _first_failure(problem: Problem, order: int, seed: int, brief: bool = True) -> Comparison | None:
    return next((found for found in _each_order(problem, order, seed, brief) if found.failed), None)


def _culprit(problem: Problem, order: int, seed: int, brief: bool) -> Culprit | None:
    for node in problem.graph():
        lacks_numbers = any(isinstance(x, Forgotten | StandIn) for x in (node.value, *node.args))
        if node.op is None or node.op.is_graph or lacks_numbers or not any(node.parents):
            continue
        if _returns_a_constant(node):
            continue
        alone, positions = of_node(node)
        if found := _first_failure(alone, order, seed, brief):
            # An op must be safe inside any function, so its rule may not overflow where its value does not.
            overflows = any(g is not None and not np.isfinite(g).all() for g in found.grads.values())
            if overflows or not set(found.wrong) <= _spoilt(alone, found, order, seed):
                return Culprit(node.op.name, alone, positions, found)
    return None


def _returns_a_constant(node: Node) -> bool:
    """The ops of `qr` or `eigh` are handed their result. On their own they stand still, and look wrong."""
    return any(parent is None and arg is node.value for parent, arg in zip(node.parents, node.args))


def _spoilt(problem: Problem, found: Comparison, order: int, seed: int) -> set[int]:
    """If floating point fails the function here, the arrays that are not wrong at a tamer scale too.

    Underflow alone is no excuse: a masked softmax underflows everywhere, and its rule can still be wrong.
    """
    if not (leaves_range(problem) or is_staircase(problem)):
        return set()
    spoilt = set(range(len(found.problem.point)))
    with suppress(Exception):  # the function need not be defined there
        if again := _first_failure(tamed(problem), order, seed):
            spoilt -= set(again.wrong)
    return spoilt


def _is_hidden_kink(problem: Problem, found: Comparison, order: int, seed: int) -> bool:
    """No op is wrong on its own. relu(x) - relu(-x) at 0 is then told from a cut graph by moving a little."""
    if found.error or found.unusable or problem.gradient:
        return False
    rng = np.random.default_rng(seed)
    nearby = [np.asarray(x + rng.uniform(1e-4, 1e-3, x.shape) * (x + (x == 0))) for x in problem.point]
    return not _first_failure(problem.at(nearby), order, seed)
