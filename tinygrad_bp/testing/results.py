"""What a check returns or raises, with a result for each argument."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Result:
    """What a check found for one argument.

    error: the largest relative difference from finite differences, beyond their error bars. It is infinite
        if there was no usable gradient, and NaN if nothing was compared.
    finding, hint: for a wrong gradient, what was seen and its likely cause, if one is known.
    """

    verdict: Literal["right", "wrong", "inconclusive", "skipped"]
    error: float = math.nan
    finding: str = ""
    hint: str = ""


@dataclass(frozen=True)
class Report:
    """How many entries and random directions a passed check confirmed, and how many it could not judge."""

    right: int
    inconclusive: int
    arguments: Mapping[str, Result] = field(default_factory=dict, compare=False)

    @property
    def skipped(self) -> list[str]:
        """The arguments that hold floats but were not checked."""
        return having("skipped", self.arguments)

    def __repr__(self) -> str:
        skipped = f", skipped={self.skipped}" if self.skipped else ""
        return f"Report(right={self.right}, inconclusive={self.inconclusive}{skipped})"


class Failure(AssertionError):
    """A check that did not pass. Like a report, it has a `Result` for each of its `arguments`."""

    def __init__(self, message: str = "", arguments: Mapping[str, Result] | None = None) -> None:
        super().__init__(message)
        self.arguments = dict(arguments or {})


class WrongGradient(Failure):
    """A gradient is missing, has the wrong shape, or is far outside the error of finite differences."""


class Inconclusive(Failure):
    """Finite differences could confirm nothing, so the check did not pass."""


def having(verdict: str, results: Mapping[str, Result]) -> list[str]:
    return [name for name, result in results.items() if result.verdict == verdict]


def merged(first: Mapping[str, Result], second: Mapping[str, Result]) -> dict[str, Result]:
    """Each argument's weightier result: one wrong point outweighs any number of right ones."""

    def weight(result: Result) -> tuple[int, float]:
        return ["skipped", "inconclusive", "right", "wrong"].index(result.verdict), result.error

    both = {name: max(first[name], second[name], key=weight) for name in first if name in second}
    return {**first, **second, **both}
