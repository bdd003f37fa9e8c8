"""The textbook's formulas for one neuron, and for the error."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ..ops.activations import sigmoid
from .arithmetic import ONE, Line, Pen, Written, times, total, worked
from .losses import recognise
from .neurons import as_numbers, read_layers


def subscript(*numbers: int) -> str:
    separator = "," if max(numbers) > 9 else ""
    return separator.join(map(str, numbers)).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


class Formulas:
    """For a network on one sample. A neuron is given by `depth`, its layer's index, and `j`, its own."""

    def __init__(
        self, model: Any, x: Any, target: Any, loss: Callable[..., Any], digits: int, max_terms: int | None
    ) -> None:
        target = as_numbers(target)
        self.layers, E = read_layers(model, x, target, loss)
        self.loss = recognise(self.layers[-1], target, E)
        self.sizes = "-".join(str(layer.a.size) for layer in self.layers)
        self.digits, self.max_terms = digits, max_terms

    def symbol(self, letters: str, depth: int, j: int) -> str:
        return letters + subscript(self.layers[depth].numbers[j])

    def weight_symbol(self, depth: int, j: int, i: int) -> str:
        return "w" + subscript(self.layers[depth].numbers[j], self.layers[depth - 1].numbers[i])

    def definition(self) -> str:
        """Of E."""
        sums = {"squares": "Σ (t − y)²", "softmax": "Σ t ln y", "sigmoid": "Σ (t ln y + (1 − t) ln(1 − y))"}
        if self.loss.kind == "other":
            return "loss(y, t)"
        scale = "" if self.loss.scale == 1 else f"{_fraction(self.loss.scale).symbols} "
        sign = "−" if self.loss.is_cross_entropy else ""
        return sign + scale + sums[self.loss.kind]

    def net(self, depth: int, j: int) -> Line:
        layer = self.layers[depth]

        def write(pen: Pen) -> Written:
            inputs = range(layer.weight.shape[1])
            terms = [times(self._weight(pen, depth, j, i), self._output(pen, depth - 1, i)) for i in inputs]
            bias = [] if layer.bias is None else [pen(self.symbol("b", depth, j), layer.bias[j])]
            return total(terms + bias)

        return worked(self.symbol("net", depth, j), write, layer.net[j], self.digits)

    def activation(self, depth: int, j: int) -> Line:
        layer, (name, value) = self.layers[depth], self._named_output(depth, j)

        def write(pen: Pen) -> Written:
            nets = [pen(self.symbol("net", depth, k), net) for k, net in enumerate(layer.net)]
            match self.loss.kind if self._is_probability(depth) else layer.kind:
                case "identity":
                    return nets[j]
                case "sigmoid":
                    minus_net = replace(pen("", -layer.net[j]), symbols=f"−{nets[j].symbols}")
                    return ONE / total([ONE, minus_net.inside("exp", np.exp)])
                case "tanh":
                    return nets[j].inside("tanh", np.tanh)
                case "relu":
                    return Written(
                        f"max(0, {nets[j].symbols})", f"max(0, {nets[j].numbers})", max(0, nets[j].value)
                    )
                case "softmax":
                    powers = [net.inside("exp", np.exp) for net in nets]
                    return powers[j] / total(powers)
            return pen(f"f({nets[j].symbols})", value)

        return worked(name, write, value, self.digits)

    def error(self) -> Line:
        loss, last = self.loss, len(self.layers) - 1

        def term(pen: Pen, k: int) -> Written:
            t, y = self._target(pen, k), self._output(pen, last, k)
            if loss.kind == "squares":
                return (t - y).squared()
            # A side whose weight is 0 counts 0, even if its logarithm is infinite.
            hit = t * y.inside("ln", lambda p: np.log(p) if t.value else 0)
            miss = (ONE - t) * (ONE - y).inside("ln", lambda p: np.log(p) if t.value != 1 else 0)
            return hit if loss.kind == "softmax" else total([hit, miss])

        def write(pen: Pen) -> Written:
            if loss.kind == "other":
                return pen(self.definition(), loss.value)
            scaled = _scaled(loss.scale, total([term(pen, k) for k in range(loss.t.size)]))
            return -scaled if loss.is_cross_entropy else scaled

        return worked("E", write, loss.value, self.digits)

    def delta(self, depth: int, j: int) -> Line:
        layer, n = self.layers[depth], self.symbol("", depth, j)
        slopes = layer.slopes(j) if layer.kind == "other" else None

        def write(pen: Pen) -> Written:
            a, net = self._output(pen, depth, j), pen(f"net{n}", layer.net[j])
            if self._is_probability(depth):
                return _scaled(self.loss.scale, self._target(pen, j) - a)
            error, neurons = self._blame(pen, depth, j), range(layer.a.size)
            match layer.kind:
                case "identity":
                    return error
                case "sigmoid":
                    return a * pen(f"(1 − a{n})", sigmoid(-layer.net[j])) * _grouped(error)
                case "tanh":
                    return (ONE - a.squared()) * _grouped(error)
                case "relu":
                    return net.inside("step", lambda net: net > 0) * _grouped(error)
                case "softmax":
                    terms = [
                        self._output(pen, depth, k) * _grouped(self._blame(pen, depth, k)) for k in neurons
                    ]
                    return a * (error - total(terms, self.max_terms))
            assert slopes is not None
            if not np.delete(slopes, j).any():
                return pen(f"f′(net{n})", slopes[j]) * _grouped(error)
            names = [self.symbol("a", depth, k) for k in neurons]  # this net moves other neurons too
            terms = [
                times(pen(f"(∂{name}/∂net{n})", slope), pen(f"(−∂E/∂{name})", blame))
                for name, slope, blame in zip(names, slopes, layer.error)
            ]
            return total(terms, self.max_terms)

        return worked(f"δ{n}", write, layer.delta[j], self.digits)

    def update(self, depth: int, j: int, i: int | None, lr: float) -> Line:
        """Of the weight from the neuron at index `i` of the layer before, or of the bias if that is None."""
        layer = self.layers[depth]
        name = self.symbol("b", depth, j) if i is None else self.weight_symbol(depth, j, i)
        old, a = (layer.bias[j], 1) if i is None else (layer.weight[j, i], self.layers[depth - 1].a[i])

        def write(pen: Pen) -> Written:
            step = pen("η", lr) * pen(self.symbol("δ", depth, j), layer.delta[j])
            return total([pen(name, old), step if i is None else step * self._output(pen, depth - 1, i)])

        return worked(f"{name}′", write, old + lr * layer.delta[j] * a, self.digits)

    def _blame(self, pen: Pen, depth: int, j: int) -> Written:
        """−∂E/∂a."""
        if depth + 1 < len(self.layers):
            terms = [
                times(self._weight(pen, depth + 1, k, j), pen(self.symbol("δ", depth + 1, k), delta))
                for k, delta in enumerate(self.layers[depth + 1].delta)
            ]
            return total(terms, self.max_terms)
        if self.loss.kind == "squares":
            return _scaled(2 * self.loss.scale, self._target(pen, j) - self._output(pen, depth, j))
        return pen(f"−∂E/∂{self.symbol('a', depth, j)}", self.layers[depth].error[j])

    def _is_probability(self, depth: int) -> bool:
        return depth == len(self.layers) - 1 and self.loss.is_cross_entropy

    def _named_output(self, depth: int, j: int) -> tuple[str, float]:
        if self._is_probability(depth):
            return self.symbol("y", depth, j), self.loss.y[j]
        return self.symbol("a" if depth else "x", depth, j), self.layers[depth].a[j]

    def _output(self, pen: Pen, depth: int, j: int) -> Written:
        return pen(*self._named_output(depth, j))

    def _weight(self, pen: Pen, depth: int, j: int, i: int) -> Written:
        return pen(self.weight_symbol(depth, j, i), self.layers[depth].weight[j, i])

    def _target(self, pen: Pen, j: int) -> Written:
        return pen(self.symbol("t", -1, j), self.loss.t[j])


def _grouped(blame: Written) -> Written:
    """A factor that starts with a minus sign would read as a subtraction."""
    return replace(blame, symbols=f"({blame.symbols})") if blame.symbols.startswith("−") else blame


def _fraction(scale: Fraction) -> Written:
    if scale == 0.5:
        return Written("½", "½", 0.5)
    text = str(scale) if scale.denominator == 1 else f"({scale})"
    return Written(text, text, float(scale))


def _scaled(scale: Fraction, written: Written) -> Written:
    return written if scale == 1 else _fraction(scale) * written
