"""The local derivatives of one card: how each entry of its value moves with one entry of an input."""

from functools import cached_property

import numpy as np

from ..core import Array, NodeView, Tensor
from ..core.modes import using
from .cards import Card
from .rules import sent_back
from .style import Index

MAX_PASSES = 256


class LocalDerivatives:
    """They come from the rules too. A share is linear in g, and they are its coefficients."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._zeros = np.zeros(card.value.shape, card.value.dtype)
        self._is_elementwise = all(step.op and step.op.elementwise for step in card.steps)

    def of(self, receiver: NodeView, index: Index) -> tuple[Array, Array] | None:
        """Which entries of the card depend on `receiver[index]`, as flat positions, and their derivatives."""
        shape, size = self._zeros.shape, self._zeros.size
        if size == 1 or (self._is_elementwise and receiver.value.shape == shape):
            position = 0 if size == 1 else np.ravel_multi_index(index, shape)
            return np.array([position]), np.array([self._of_ones[receiver][index]])
        g, shares = self._recorded
        if isinstance(share := shares.get(receiver), Tensor) and share.requires_grad:
            seed = np.zeros(share.shape, share.dtype)
            seed[index] = 1
            column = np.ravel(share.node.replay(share.node.order(), seed)[g.node])
        elif size <= MAX_PASSES:
            column = np.array([row[receiver][index] for row in self._of_each_entry])
        else:
            return None
        return np.flatnonzero(column), column[column != 0]

    @cached_property
    def _of_ones(self) -> dict[NodeView, Array]:
        return sent_back(self._card, self._zeros + 1)

    @cached_property
    def _recorded(self) -> tuple[Tensor, dict[NodeView, Array]]:
        """The shares of a g that is a tensor, so that the engine can differentiate them."""
        with using(recording=True, interpreter=None):
            g = Tensor(self._zeros, requires_grad=True)
            try:
                return g, sent_back(self._card, g)
            except Exception:  # a user's rule may work only on arrays
                return g, {}

    @cached_property
    def _of_each_entry(self) -> list[dict[NodeView, Array]]:
        seeds = np.eye(self._zeros.size, dtype=self._zeros.dtype)
        return [sent_back(self._card, seed.reshape(self._zeros.shape)) for seed in seeds]
