"""Wrong rules that a gradient checker must catch, and correct code that it must not reject."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tinygrad_bp as tb


class Planted(NamedTuple):
    forward: Callable
    rules: list
    shapes: tuple = ((3,),)
    order: int = 1
    positive: bool = False  # defined for positive inputs only
    argument: int = 0  # the one whose rule is wrong

    def example(self, seed):
        """What people try by hand: standard normal numbers."""
        rng = np.random.default_rng(seed)
        arrays = [rng.standard_normal(shape) for shape in self.shapes]
        return [np.abs(x) for x in arrays] if self.positive else arrays

    def op(self, name):
        return tb.op(self.forward, *self.rules, name=name)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(0 * x, x)


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def frozen(x):
    return x.detach() if hasattr(x, "detach") else x


def first_row(share, x):
    return share[(0,) * (share.ndim - x.ndim)]


def mean_to(share, x):
    return share.mean().reshape(x.shape) if x.size == 1 else share


def product(rule_for_b):
    return Planted(np.multiply, [lambda g, out, a, b: g * b, rule_for_b], ((3,), (3,)), argument=1)


def unary(forward, rule, **options):
    return Planted(forward, [rule], **options)


KINDS = {
    "Wrong everywhere": {
        "flipped sign": unary(np.cos, lambda g, out, x: g * np.sin(x)),
        "missing factor": unary(np.square, lambda g, out, x: g * x),
        "all zero": unary(np.tanh, lambda g, out, x: 0 * g),
        "input for output": unary(sigmoid, lambda g, out, x: g * x * (1 - x)),
        "wrong operand": product(lambda g, out, a, b: g * b),
        "transposed": Planted(
            np.matmul,
            [lambda g, out, a, b: g @ b.mT, lambda g, out, a, b: g.mT @ a],
            ((3, 3), (3, 3)),
            argument=1,
        ),
        "diagonal of the Jacobian only": unary(softmax, lambda g, out, x: g * out * (1 - out)),
        "permutation not inverted": unary(lambda x: np.roll(x, 1), lambda g, out, x: np.roll(g, 1)),
    },
    "Off by 0.1% or 0.01%": {
        "off by 0.1%": unary(np.sin, lambda g, out, x: 1.001 * g * np.cos(x)),
        "off by 0.01%": unary(np.exp, lambda g, out, x: 0.9999 * g * out),
    },
    "Ignores or distorts g": {
        "ignores g": unary(np.exp, lambda g, out, x: out),
        "ignores g of a scalar": unary(lambda x: (x * x).sum(), lambda g, out, x: 2 * x),
        "drops the sign of g": unary(np.exp, lambda g, out, x: np.abs(g) * out),
        "clips g": unary(np.sin, lambda g, out, x: np.clip(g, -1, 1) * np.cos(x)),
    },
    "Negative inputs only": {
        "negative inputs: abs": unary(np.abs, lambda g, out, x: g),
        "negative inputs: leaky ReLU": unary(
            lambda x: np.where(x > 0, x, 0.01 * x), lambda g, out, x: g * (x > 0)
        ),
    },
    "Saturated, huge, tiny or zero inputs only": {
        "saturation: sigmoid": unary(sigmoid, lambda g, out, x: g * out * (1 - out) * (np.abs(x) <= 15)),
        "saturation: ReLU6": unary(lambda x: np.clip(x, 0, 6), lambda g, out, x: g * (x > 0)),
        "overflow in the rule": unary(softplus, lambda g, out, x: g * np.exp(x) / (1 + np.exp(x))),
        "tiny inputs: an epsilon": unary(np.log, lambda g, out, x: g / (x + 1e-8), positive=True),
        "at zero: power": unary(np.square, lambda g, out, x: 2 * g * out / x),
        "at zero: product": unary(np.prod, lambda g, out, x: g * out / np.where(x == 0, 1, x)),
    },
    "Broadcasting or other shapes only": {
        "broadcasting: mean for sum": product(lambda g, out, a, b: mean_to(g * a, b)),
        "broadcasting: first row only": product(lambda g, out, a, b: first_row(g * a, b)),
        "matrices only: len for size": unary(
            np.mean, lambda g, out, x: g * np.ones_like(x) / max(x.shape, default=1)
        ),
    },
    "Second order only": {
        "second order: constant output": unary(
            np.tanh, lambda g, out, x: g * (1 - frozen(out) ** 2), order=2
        ),
        "second order: half constant": unary(
            lambda x: x**3, lambda g, out, x: 3 * g * x * frozen(x), order=2
        ),
        "second order: constant g": unary(np.sin, lambda g, out, x: frozen(g) * np.cos(x), order=2),
    },
}
PLANTED = {name: case for cases in KINDS.values() for name, case in cases.items()}


def correct(seed):
    """Functions with right gradients, at points where plain finite differences go astray."""
    rng = np.random.default_rng(seed)

    def near(centre):
        return centre * rng.uniform(0.5, 1.5, 3)

    return {
        "float32 input": (lambda x: np.tanh(x) * x, rng.standard_normal(3).astype(np.float32)),
        "log near 1e-6": (np.log, near(1e-6)),
        "sum of squares near 1e8": (lambda x: (x * x).sum(), near(1e8)),
        "abs near 1e-7": (np.abs, near(1e-7)),
        "1 / x near 1e-5": (lambda x: 1 / x, near(1e-5)),
        "sin(100000 x)": (lambda x: np.sin(1e5 * x), near(1)),
        "an offset of 1e8": (lambda x: (np.sin(x) + 1e8) - 1e8, near(1)),
        "one entry on a kink": (lambda x: np.clip(x, 0, None), near(1) * [1, 0, -1]),
    }


def textbook_network():
    rng = np.random.default_rng(0)
    tb.manual_seed(0)
    model = tb.nn.MLP([784, 100, 100, 100, 10], "sigmoid", "sigmoid")
    return model, rng.random((100, 784)), np.eye(10)[rng.integers(10, size=100)]
