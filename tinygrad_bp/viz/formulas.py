"""The formula of one neuron's δ, in symbols and with the numbers put in."""

from collections.abc import Sequence

import numpy as np

from .neurons import Layer
from .style import number

MAX_TERMS = 6

Written = tuple[str, str]  # in symbols, and in numbers


def subscript(*numbers: int) -> str:
    separator = "," if max(numbers) > 9 else ""
    return separator.join(map(str, numbers)).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def delta_formula(layer: Layer, above: Layer | None, j: int, target: Sequence[float] | None) -> Written:
    """δ of `layer`'s neuron at index `j`. `target` is given only if E is the textbook's."""
    n, slopes = subscript(layer.numbers[j]), layer.slopes(j)
    if np.delete(slopes, j).any():  # as with softmax, this net moves other neurons too
        terms = [
            (f"(∂a{k}/∂net{n})(−∂E/∂a{k})", _factor(slope) + _factor(error))
            for k, slope, error in zip(map(subscript, layer.numbers), slopes, layer.error)
        ]
        return _total(terms)
    if above:
        terms = [
            (f"w{subscript(k, layer.numbers[j])}δ{subscript(k)}", _factor(weight) + _factor(delta))
            for k, weight, delta in zip(above.numbers, above.weight[:, j], above.delta)
        ]
        error = _total(terms)
    elif target is not None:
        error = f"t{n} − a{n}", f"{number(target[j])} − {_operand(layer.a[j])}"
    else:
        error = f"−∂E/∂a{n}", number(layer.error[j])
    assert layer.activation
    a = _operand(layer.a[j])
    match [step.op.name for step, goes_on in layer.activation.items() if goes_on and step.op]:
        case []:
            return error
        case ["sigmoid"]:
            slope = f"a{n}(1 − a{n})", f"{a} × {number(1 - layer.a[j])}"
        case ["tanh"]:
            slope = f"(1 − a{n}²)", f"(1 − {a}²)"
        case ["relu"]:
            slope = f"step(net{n})", f"step({number(layer.net[j])})"
        case _:
            slope = f"f′(net{n})", number(slopes[j])
    return f"{slope[0]}({error[0]})", f"{slope[1]} × ({error[1]})"


def _factor(value: float) -> str:
    return f"({number(value)})"


def _operand(value: float) -> str:
    return _factor(value) if value < 0 else number(value)


def _total(terms: list[Written]) -> Written:
    if len(terms) > MAX_TERMS:
        terms = [*terms[:2], ("…", "…"), terms[-1]]
    return " + ".join(symbols for symbols, _ in terms), " + ".join(numbers for _, numbers in terms)
