"""A few steps of each example. docs/training.md has the results of full runs."""

import math
import re
import runpy
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import tinygrad_bp as tb

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_convnet_learns_enlarged_digits(tmp_path, capsys):
    arrays = {}
    for split, (x, y) in zip(["train", "test"], tb.datasets.digits()):
        images = np.kron(x.reshape(-1, 8, 8) * 255, np.ones((3, 3))).astype(np.uint8)
        arrays |= {f"x_{split}": np.pad(images, [(0, 0), (2, 2), (2, 2)]), f"y_{split}": y}
    np.savez(tmp_path / "mnist.npz", **arrays)
    main = runpy.run_path(EXAMPLES / "convnet.py")["main"]
    main([str(tmp_path), "--epochs", "2", "--draw", str(tmp_path / "graph.dot")])
    assert float(capsys.readouterr().out.split("test accuracy:")[1]) > 0.7
    assert "3.weight" in (tmp_path / "graph.dot").read_text(encoding="utf-8")


def test_the_transformer_beats_guessing(tmp_path, capsys):
    main = runpy.run_path(EXAMPLES / "transformer.py")["main"]
    main(["--steps", "20", "--draw", str(tmp_path / "graph.dot")])
    assert float(re.search(r"held-out loss: (\S+)", capsys.readouterr().out)[1]) < math.log(26)
    assert "model.blocks.1(" in (tmp_path / "graph.dot").read_text(encoding="utf-8")


def test_the_transformer_cannot_see_ahead():
    model = runpy.run_path(EXAMPLES / "transformer.py")["Transformer"](5)
    first, second = model(np.array([[0, 1, 2, 3], [0, 1, 4, 3]])).numpy()
    assert_allclose(first[:2], second[:2], atol=1e-5)
    assert not np.allclose(first[3], second[3], atol=1e-5)
