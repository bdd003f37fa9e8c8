"""Five scripts in PyTorch's habits give the same figures on both libraries.

A line that differs says how in its comment: `# ours: the line`, or `# ours: old → new`.
"""

import ast
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_torch_parity import torch

import tinygrad_bp as tb

SCRIPTS = sorted(Path(__file__).with_name("tutorials").glob("*.py"))
DIFFERING = re.compile(r"^( *)(.*?)  # ours: (.*)$", re.M)
every_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)


def our_line(match):
    indent, line, edit = match.groups()
    return indent + (line.replace(*edit.split(" → ")) if " → " in edit else edit)


def run(source, monkeypatch, batch_of, share_weights):
    figures = []

    def loader(*arrays):
        return [
            [*map(batch_of, batch)] for batch in tb.datasets.batches(*arrays, batch_size=16, shuffle=False)
        ]

    harness = SimpleNamespace(
        batch_of=batch_of, loader=loader, log=lambda *row: figures.extend(row), share_weights=share_weights
    )
    monkeypatch.setitem(sys.modules, "harness", harness)
    exec(source, {"__name__": "script"})
    return figures


@every_script
def test_both_libraries_train_alike(script, monkeypatch):
    source, states = script.read_text(encoding="utf-8"), []

    def give(model):
        states.append(model.state_dict())
        return model

    def take(model):
        model.load_state_dict({key: torch.tensor(value) for key, value in states.pop(0).items()})
        return model

    ours = run(DIFFERING.sub(our_line, source), monkeypatch, np.asarray, give)
    theirs = run(source, monkeypatch, torch.from_numpy, take)
    assert len(ours) >= 10
    assert_allclose(ours, theirs, rtol=1e-4)  # float32, over a dozen steps


@every_script
def test_no_line_differs_in_an_init_or_for_an_optimiser(script):
    source = script.read_text(encoding="utf-8")
    inits = [node for node in ast.walk(ast.parse(source)) if getattr(node, "name", "") == "__init__"]
    for number, line in enumerate(source.splitlines(), 1):
        if DIFFERING.match(line) and "import " not in line:
            assert not any(init.lineno <= number <= init.end_lineno for init in inits), line
            assert not re.search("optim|scheduler|criterion|backward", line)
