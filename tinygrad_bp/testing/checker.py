"""`gradcheck`: check the derivatives at one point."""

from typing import Any

from . import messages
from .failure import wrong_gradient
from .outcome import empty_report, examine
from .problem import Call, Function
from .results import Inconclusive, Report

__tracebackhide__ = True  # pytest then shows the user's lines, and none of this file's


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
        for the leading arguments, with `None` for any to skip. The report names what was skipped.
    seed: picks the upstream gradient and the random directions.
    """
    call = Call(f, args, loss, gradient)
    problem = call.problem
    outcome = examine(call, problem.point, order, seed)
    report = outcome.added_to(empty_report(call))
    if outcome.last.failed:
        raise wrong_gradient(call, outcome, report.arguments, "at")
    if not outcome.last.count("right"):
        raise Inconclusive(
            f"Nothing was conclusive at order {len(outcome.levels)}: at every entry the function is "
            f"undefined, has a kink, overflows, underflows or is lost in rounding. Try another point than "
            f"{messages.case(problem.names, problem.point)}",
            report.arguments,
        )
    if not outcome.passed:
        raise Inconclusive("There is nothing to differentiate: no op leads from the arguments to the output")
    return report
