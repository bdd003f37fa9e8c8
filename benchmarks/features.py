"""Single layers and tools without jit, at a usual size and at ten times that, beside PyTorch."""

import argparse
import os
from importlib import import_module

import numpy as np
from race import duration, print_table, race

# For each layer: how to make it, and its input's shape at the usual batch.
LAYERS = {
    "Linear(256, 128)": (64, 256),
    "Embedding(5000, 64)": (16, 64),
    "LayerNorm(64)": (512, 64),
    "BatchNorm1d(128)": (128, 128),
    "BatchNorm2d(16)": (32, 16, 12, 12),
    "Conv1d(32, 32, 5)": (32, 32, 100),
    "Conv2d(16, 32, 3, padding=1)": (32, 16, 14, 14),
    "ConvTranspose2d(32, 16, 4, 2, 1)": (32, 32, 7, 7),
    "MaxPool2d(2)": (32, 16, 24, 24),
    "MultiheadAttention(64, 4, batch_first=True)": (8, 64, 64),
    "scaled_dot_product_attention": (8, 4, 64, 16),
    "LSTM(32, 64, batch_first=True)": (32, 30, 32),
    "GRU(32, 64, batch_first=True)": (32, 30, 32),
    "GELU()": (256, 256),
    "Softmax(1)": (256, 100),
}
TOOLS = {"Hessian of Rosenbrock": 10, "draw to SVG, n layers": 3, "gradcheck, n-n-10 network": 30}


def layer_step(name, batch, engine):
    """Forward and backward under a sum of squares. Both engines run the same lines."""
    library, rng = import_module(engine), np.random.default_rng(0)
    tensor, nn = library.tensor if engine == "torch" else library.Tensor, library.nn
    shape, layer = (batch, *LAYERS[name][1:]), eval(name, vars(nn)) if "(" in name else nn.Identity()
    weights = {key: rng.normal(0, 0.1, p.shape).astype(np.float32) for key, p in layer.named_parameters()}
    layer.load_state_dict({key: tensor(value) for key, value in weights.items()}, strict=False)
    if name.startswith("Embedding"):
        x = tensor(rng.integers(5000, size=shape))
    else:
        x = tensor(rng.normal(size=shape).astype(np.float32), requires_grad=True)
    leaves = [x, *layer.parameters()]

    def forward():
        if name == "scaled_dot_product_attention":
            return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        if name.startswith("Multihead"):
            return layer(x, x, x, need_weights=False)[0]
        return layer(x)[0] if name.startswith(("LSTM", "GRU")) else layer(x)

    def step():
        for leaf in leaves:
            leaf.grad = None
        out = forward()
        loss = (out * out).sum()
        loss.backward()
        return loss.item()

    return step


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def tool_step(name, n, engine):
    tb, point = import_module(engine), np.linspace(-1, 1, n, dtype=np.float32)
    if name.startswith("Hessian"):
        hessian, point = (tb.func.hessian, tb.tensor(point)) if engine == "torch" else (tb.hessian, point)
        return lambda: hessian(rosenbrock)(point).sum()
    if engine == "torch":
        return None
    model = tb.nn.MLP([4] * (n + 1) if name.startswith("draw") else [n, n, 10], "tanh")
    x = np.ones((2, model[0].in_features), np.float32)

    def draw():
        return len(tb.draw(model(x).sum(), model)._render("svg"))

    def gradcheck():
        tb.testing.gradcheck(model, x, np.arange(2), loss=tb.nn.functional.cross_entropy)
        return 0

    return draw if name.startswith("draw") else gradcheck


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="how the names start, such as: Conv Hessian")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows = []
    for name, usual in ({name: shape[0] for name, shape in LAYERS.items()} | TOOLS).items():
        if not name.startswith(tuple(options.names)):
            continue
        function = "layer_step" if name in LAYERS else "tool_step"
        row = [f"`{name}`", " × ".join(map(str, LAYERS[name]))] if name in LAYERS else [name, str(usual)]
        for n in (usual, 10 * usual):
            entrants = {
                "ours": ("features", function, [name, n, "tinygrad_bp"], [None]),
                "torch": ("features", function, [name, n, "torch"], sorted({1, 2, os.cpu_count()})),
            }
            times = {label: result.seconds for label, result in race(entrants, options.rounds).items()}
            ratio = f"{times['torch'] / times['ours']:.2f}" if "torch" in times else ""
            row += [duration(times["ours"]), ratio]
        rows.append(row)
    print_table(["Feature", "Input, or n", "Time", "× PyTorch", "At ten times", "× PyTorch"], rows)


if __name__ == "__main__":
    main()
