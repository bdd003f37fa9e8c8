"""The error that a failed check raises."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..core.arrays import StandIn
from . import messages
from .outcome import Outcome
from .problem import Call
from .reproduction import reproduction
from .results import Result, WrongGradient, having


def in_words(call: Call, outcome: Outcome) -> dict[str, Result]:
    """The results of the arguments that are wrong at one point, with their findings and hints."""
    point = outcome.problem.point
    return messages.explained(outcome.last, len(point), outcome.seed, call.batch_size(point))[0]


def wrong_gradient(
    call: Call, outcome: Outcome, results: Mapping[str, Result], label: str, examples_pass: bool = False
) -> WrongGradient:
    """The error for the point of `outcome`. What is wrong there keeps any hint that `results` has for it."""
    problem, order, seed = outcome.problem, len(outcome.levels), outcome.seed
    batch_size, results = call.batch_size(problem.point), dict(results)
    here, quoted = messages.explained(outcome.last, len(problem.point), seed, batch_size)
    for name, result in here.items():
        results[name] = replace(results[name], finding=result.finding) if results[name].finding else result
    case = [f"{label}: {messages.case(problem.names, problem.point)}"]

    if culprit := outcome.culprit:
        alone = culprit.problem
        heading = f"in op `{culprit.name}`"
        if faulty := [i for i in culprit.found.having("wrong") if i < len(alone.point)]:
            heading += f", argument {culprit.positions[faulty[0]]}"
        own, quoted = messages.explained(culprit.found, len(alone.point), seed, batch_size)
        lesson = messages.lesson(culprit.found.results() | own)
        inputs = messages.case(alone.names, alone.point)
        if len(alone.point) == len(problem.point) and all(map(np.array_equal, alone.point, problem.point)):
            case = [f"{label}: {inputs}"]
        else:
            case.append(f"the op's inputs: {inputs}")
    else:
        heading = f"for {messages.listed(having('wrong', results))}"
        lesson = messages.lesson(results)
        if not (problem.gradient or outcome.last.error):
            lesson.append(_why_no_op_is_named(outcome))

    if examples_pass:
        lesson.append("the examples pass, so the fault shows only for some values or shapes")
    lines = [f"Wrong gradient {heading}, order {order}", *lesson, *case, *messages.upstream(quoted)]
    error = WrongGradient("\n  ".join(lines + reproduction(call, problem.point, order, seed)), results)
    if outcome.last.error:
        error.__cause__ = _from_the_users_frame(outcome.last.error)
    return error


@np.errstate(all="ignore")
def _why_no_op_is_named(outcome: Outcome) -> str:
    graph = outcome.problem.graph()
    closed = [node.op.name for node in graph if node.op and node.op.is_graph]
    closed += ["vmap" for node in graph if isinstance(node.value, StandIn)]
    if closed:
        return f"hint: the ops inside `{closed[0]}` are hidden; check without it to learn which is wrong"
    return "hint: no op is wrong on its own; does .detach(), .data, .item() or .numpy() cut the graph?"


def _from_the_users_frame(error: Exception) -> Exception:
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__package__") == __package__:
        entry = entry.tb_next
    return error.with_traceback(entry)
