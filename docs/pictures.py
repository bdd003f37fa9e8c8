"""Make the manual's pictures: python docs/pictures.py"""

from pathlib import Path

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp.testing import oracles

IMAGES = Path(__file__).parent / "images"


def draw_layer() -> None:
    """The README's example, which is small enough to read at half a page's width."""
    W = tb.Tensor([[0.2, -0.3], [-0.5, 0.1]], requires_grad=True, name="W")
    x = tb.Tensor([1, 0.5], name="x")
    z = (W @ x).named("z")
    y = z.sigmoid().named("y")
    E = ((1 - y) ** 2).sum().named("E")
    E.backward()
    print(tb.draw(E).save(IMAGES / "layer.svg"))


def draw_3_4_2() -> None:
    W1 = tb.Tensor(oracles.W1, requires_grad=True, name="W1")
    b1 = tb.Tensor(oracles.B1, requires_grad=True, name="b1")
    W2 = tb.Tensor(oracles.W2, requires_grad=True, name="W2")
    b2 = tb.Tensor(oracles.B2, requires_grad=True, name="b2")
    x, t = tb.Tensor(oracles.X, name="x"), tb.Tensor(oracles.TARGET, name="t")

    def network(x: tb.Tensor) -> tb.Tensor:
        z1 = (W1 @ x + b1).named("z1")
        a = z1.sigmoid().named("a")
        z2 = (W2 @ a + b2).named("z2")
        return z2.sigmoid().named("y")

    E = (0.5 * np.sum((t - network(x)) ** 2)).named("E")
    E.backward()
    print(tb.draw(E).save(IMAGES / "graph.svg"))
    print(tb.draw_network(network, x, t).save(IMAGES / "neurons.svg"))
    print(tb.draw_network(network, x, t, focus=4).save(IMAGES / "delta.svg"))


if __name__ == "__main__":
    draw_layer()
    draw_3_4_2()
