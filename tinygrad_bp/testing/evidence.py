"""What the points of a search add up to, for each argument."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core import Array
from .failure import in_words, wrong_gradient
from .outcome import Outcome, empty_report, examine
from .problem import Call, Function
from .results import Inconclusive, Report, Result, WrongGradient, having

__tracebackhide__ = True


class Evidence:
    """What the points so far have shown."""

    def __init__(self, call: Call, order: int, domain: Function | None) -> None:
        self.call, self.order, self.domain = call, order, domain
        self.report = empty_report(call)
        self.first: Outcome | None = None  # the first failure
        self.witnesses: dict[str, Outcome] = {}  # where each argument was first wrong
        self.has_slope = False

    def failure(self, point: Sequence[Array], seed: int) -> Outcome | None:
        """Check a point, and return its outcome if it shows all that the first failure did."""
        if self.domain and not np.all(self.domain(*self.call.arguments(point))):
            return None
        if point is not self.call.problem.point and not self.call.accepts(point):
            return None
        outcome = examine(self.call, point, self.order, seed, brief=True)
        if outcome.passed:
            self.report = outcome.added_to(self.report)
            self.has_slope |= any(np.any(grad) for grad in outcome.levels[0].grads.values())
        if not outcome.last.failed:
            return None
        self.first = self.first or outcome
        # Wrong numbers must not shrink to a rule that raises on some other shape.
        if outcome.last.error and not self.first.last.error:
            return None
        self.report = outcome.added_to(self.report)
        self.witnesses = dict.fromkeys(outcome.wrong, outcome) | self.witnesses
        return outcome if outcome.wrong >= self.first.wrong else None

    def undecided(self) -> bool:
        """Whether some argument could still turn out wrong."""
        return any(result.verdict in ("right", "inconclusive") for result in self.report.arguments.values())

    def error(self, smallest: Outcome) -> WrongGradient:
        """The failure at `smallest`, with the arguments that were wrong at any other point."""
        start, results = self.call.problem.point, dict(self.report.arguments)
        is_reshaped = any(x.shape != y.shape for x, y in zip(smallest.problem.point, start))
        for witness in {id(witness): witness for witness in self.witnesses.values()}.values():
            names = [name for name, other in self.witnesses.items() if other is witness]
            # Among the smallest case's zeros a hint can fit by chance, so the examples give better ones.
            if witness is smallest or witness.problem.point is not start or is_reshaped:
                names = [name for name in names if name not in smallest.wrong]
            words = in_words(self.call, self._in_full(witness)) if names else {}
            for name in names:
                results[name] = replace(words[name], finding=f"{words[name].finding}, at another point")
        label = "at" if smallest.problem.point is start else "smallest case"
        examples_pass = all(witness.problem.point is not start for witness in self.witnesses.values())
        return wrong_gradient(self.call, self._in_full(smallest), results, label, examples_pass)

    def _in_full(self, outcome: Outcome) -> Outcome:
        return examine(self.call, outcome.problem.point, self.order, outcome.seed)

    def conclusion(self) -> Report:
        """The report of a search that found no failure, if it confirmed enough to pass."""
        results, advice = self.report.arguments, "Give examples and a `domain` where the function is smooth"
        unproven = {**results, **dict.fromkeys(self.call.problem.names, Result("inconclusive"))}
        if not self.report.right:
            raise Inconclusive(f"Nothing was conclusive at any point. {advice}", unproven)
        if self.call.gradient and not self.has_slope:
            raise Inconclusive("The output never changed with the inputs; is the code unfinished?", unproven)
        if self.call.is_layer and (names := having("inconclusive", results)):
            raise Inconclusive(f"Nothing was conclusive for {', '.join(names)}. {advice}", results)
        return self.report
