"""The formula of one neuron's δ, in symbols and with the numbers put in."""

from collections.abc import Sequence

import numpy as np

from ..ops.activations import sigmoid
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
    a = _activation(float(layer.a[j]))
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
        error = f"t{n} − a{n}", f"{number(target[j])} − {a}"
    else:
        error = f"−∂E/∂a{n}", number(layer.error[j])
    assert layer.activation
    match [step.op.name for step in layer.activation[:-1] if step.op]:
        case []:
            return error
        case ["sigmoid"]:
            slope = f"a{n}(1 − a{n})", f"{a} × {number(sigmoid(-layer.net[j]))}"
        case ["tanh"]:
            slope = f"(1 − a{n}²)", f"(1 − {a}²)"
        case ["relu"]:
            slope = f"step(net{n})", f"step({number(layer.net[j])})"
        case _:
            slope = f"f′(net{n})", number(slopes[j])
    return f"{slope[0]}({error[0]})", f"{slope[1]} × ({error[1]})"


def _factor(value: float) -> str:
    return f"({number(value)})"


def _activation(a: float) -> str:
    """With digits enough that 1 − a can be worked out from it, also where the neuron is saturated."""
    digits = 3 + sum(abs(1 - abs(a)) < 10**-nines for nines in range(1, 5))
    return f"({number(a, f'.{digits}g')})" if a < 0 else number(a, f".{digits}g")


def _total(terms: list[Written]) -> Written:
    if len(terms) > MAX_TERMS:
        terms = [*terms[:2], ("…", "…"), terms[-1]]
    return " + ".join(symbols for symbols, _ in terms), " + ".join(numbers for _, numbers in terms)
