"""`tinygrad-bp demo`."""

import sys
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from .. import datasets
from ..core import Tensor
from ..ops.activations import sigmoid
from ..testing import oracles
from ..training import History
from ..viz import GraphvizMissing, draw, draw_backward, draw_network, worksheet
from .recipes import RECIPES, fit_recipe

FOLDER = "tinygrad-bp-demo"
EPOCHS = 30
IN_ASCII = str.maketrans({"δ": "delta", "∂": "d", "−": "-", "×": "x", **dict(zip("₄₅₆₇₈₉", "456789"))})


def demo() -> None:
    """Check the engine against the hand derivation, draw the network, and learn the built-in digits."""
    print(_legible("1. Backpropagation in a 3-4-2 sigmoid network, where δ = −∂E/∂net\n"))
    _compare_deltas()
    print("\n2. Pictures of that network\n")
    try:
        _save_pictures(_new_folder())
    except OSError as error:  # such as a read-only folder, which need not stop the rest
        print(f"cannot save the pictures: {error}")
    print(_legible("\n3. Learning handwritten 8×8 digits\n"))
    _learn_digits()


def _legible(text: str) -> str:
    """`text`, spelt out if the output's encoding lacks its symbols, as a pipe's does on Windows."""
    try:
        text.encode(sys.stdout.encoding or "utf-8")
    except UnicodeEncodeError:
        return text.translate(IN_ASCII)
    return text


def _network(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The hidden neurons' net inputs, the output neurons' net inputs, and the outputs."""
    values = {"W1": oracles.W1, "b1": oracles.B1, "W2": oracles.W2, "b2": oracles.B2}
    W1, b1, W2, b2 = (Tensor(value, requires_grad=True, name=name) for name, value in values.items())
    net1 = (W1 @ x + b1).named("net1")
    a = sigmoid(net1).named("a")
    net2 = (W2 @ a + b2).named("net2")
    return net1, net2, sigmoid(net2).named("y")


def _backpropagate() -> tuple[Tensor, list[float]]:
    """E after its backward pass, and δ₄ to δ₉."""
    net1, net2, y = _network(Tensor(oracles.X, name="x"))
    E = (0.5 * ((Tensor(oracles.TARGET, name="t") - y) ** 2).sum()).named("E")
    E.backward()
    return E, [*-net1.grad, *-net2.grad]


def _compare_deltas() -> None:
    weights, biases = [oracles.W1, oracles.W2], [oracles.B1, oracles.B2]
    by_hand = oracles.per_neuron(oracles.X, oracles.TARGET, weights, biases)
    formulas = [f"a{j}(1 − a{j})(w₈{j}δ₈ + w₉{j}δ₉)" for j in "₄₅₆₇"]
    formulas += [f"y{k}(1 − y{k})(t{k} − y{k})" for k in "₈₉"]
    labels = [_legible(f"δ{j} = {formula}") for j, formula in zip("₄₅₆₇₈₉", formulas)]
    width = max(map(len, labels)) + 2
    print(f"{'':{width}}{'hand formula':>15}{'engine':>15}{'difference':>12}")
    for label, hand, engine in zip(labels, by_hand.delta.values(), _backpropagate()[1]):
        print(f"{label:{width}}{hand:15.10f}{engine:15.10f}{abs(hand - engine):12.0e}")


def _new_folder() -> Path:
    """A folder that did not exist before, so that nothing of the user's is overwritten."""
    for number in count(1):
        folder = Path(FOLDER if number == 1 else f"{FOLDER}-{number}").absolute()
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _save_pictures(folder: Path) -> None:
    def network(x: Tensor) -> Tensor:
        return _network(x)[2]

    sheet = worksheet(network, oracles.X, oracles.TARGET, lr=oracles.LEARNING_RATE)
    print(f"{'the worked example':19}{sheet.save(folder / 'worksheet.html')}")
    E, _ = _backpropagate()
    pictures = [
        ("the graph", "graph.svg", draw(E)),
        ("the backward pass", "backward.html", draw_backward(E, forward=True)),
        ("the neurons", "network.svg", draw_network(network, oracles.X, oracles.TARGET)),
    ]
    try:
        for title, name, picture in pictures:
            print(f"{title:19}{picture.save(folder / name)}")
    except GraphvizMissing as missing:
        print(missing)
        for title, name, picture in pictures:
            print(f"{title:19}{picture.save((folder / name).with_suffix('.dot'))}")


def _learn_digits() -> None:
    def report(history: History) -> None:
        if len(history.loss) in (1, 2, 5, 10, 20, EPOCHS):
            print(f"epoch {len(history.loss)}/{EPOCHS}: {history.summary()}")

    train, test = datasets.digits()
    settings = replace(RECIPES["modern"], epochs=EPOCHS, decay_epochs=EPOCHS)
    history = fit_recipe(settings, train, validation=test, on_epoch=report, progress=False)
    print(f"test accuracy: {history.accuracy[-1]:.4f}")
