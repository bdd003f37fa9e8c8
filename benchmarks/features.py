"""What the training benchmark leaves out, at a usual size and at ten times that, beside PyTorch."""

import argparse
import os

import numpy as np
from race import duration, print_table, race

# For each feature: its title, the usual size, and the shapes of its inputs at a size.
FEATURES = {
    "embedding": ("Embedding, 5,000 × 64, n × 64 tokens", 16, lambda n: [(5000, 64)]),
    "attention": ("Causal attention, n × 4 heads, 64 × 16", 8, lambda n: [(n, 4, 64, 16)] * 3),
    "layer_norm": ("LayerNorm, n × 64", 512, lambda n: [(n, 64), (64,), (64,)]),
    "batch_norm": ("BatchNorm, n × 16 × 12 × 12", 32, lambda n: [(n, 16, 12, 12), (16,), (16,)]),
    "deep": ("n tanh layers of 16, batch 32", 20, lambda n: [(32, 16), *[(16, 16), (16,)] * n]),
    "inference": ("784-256-10 under no_grad, batch n", 32, lambda n: [(n, 784), (256, 784), (10, 256)]),
    "hessian": ("Hessian of Rosenbrock, n variables", 10, lambda n: [(n,)]),
}
WITHOUT_PEER = {"draw": ("draw to SVG, n layers", 3), "gradcheck": ("gradcheck, n-n-10 network", 30)}


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def step_for(engine, feature, n):
    """The forward and backward pass of one feature. Both engines run the same lines where they can."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, 0.3, shape).astype(np.float32) for shape in FEATURES[feature][2](n)]
    tokens, mask = rng.integers(5000, size=(n, 64)), np.triu(np.full((64, 64), -np.inf, np.float32), 1)
    if engine == "torch":
        import torch as library
        from torch.func import hessian
        from torch.nn import functional as F

        inputs, tokens = (
            [library.tensor(array, requires_grad=True) for array in arrays],
            library.tensor(tokens),
        )
        point = inputs[0].detach()

        def attention(q, k, v):
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)
    else:
        import tinygrad_bp as library
        from tinygrad_bp import hessian
        from tinygrad_bp.nn import functional as F

        inputs, point = [library.Tensor(array, requires_grad=True) for array in arrays], arrays[0]

        def attention(q, k, v):
            return F.softmax(q / 4 @ k.mT + mask) @ v

    def deep(x, *weights):
        for weight, bias in zip(weights[::2], weights[1::2]):
            x = F.linear(x, weight, bias).tanh()
        return x

    @library.no_grad()
    def inference():
        return F.linear(F.relu(F.linear(inputs[0], inputs[1])), inputs[2]).sum().item()

    def train():
        for tensor in inputs:
            tensor.grad = None
        out = {
            "embedding": lambda table: F.embedding(tokens, table),
            "attention": attention,
            "layer_norm": lambda x, weight, bias: F.layer_norm(x, (64,), weight, bias),
            "batch_norm": lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
            "deep": deep,
        }[feature](*inputs)
        loss = (out * out).sum()
        loss.backward()
        return loss.item()

    return {"inference": inference, "hessian": lambda: hessian(rosenbrock)(point).sum()}.get(feature, train)


def tool_step(feature, n):
    import tinygrad_bp as tb

    model = tb.nn.MLP([4] * (n + 1) if feature == "draw" else [n, n, 10], "tanh")
    x = np.ones((2, model[0].in_features), np.float32)

    def draw():
        return len(tb.draw(model(x).sum(), model)._render("svg"))

    def gradcheck():
        tb.testing.gradcheck(model, x, np.arange(2), loss=tb.nn.functional.cross_entropy)
        return 0

    return draw if feature == "draw" else gradcheck


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    everything = FEATURES | WITHOUT_PEER
    parser.add_argument("features", nargs="*", default=[*everything], help=", ".join(everything))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    rows = []
    for feature in options.features:
        title, usual, *_ = everything[feature]
        row = [title, f"{usual:,}"]
        for n in (usual, 10 * usual):
            entrants = {"ours": ("features", "tool_step", [feature, n], [None])}
            if feature in FEATURES:
                entrants = {
                    "ours": ("features", "step_for", ["tinygrad_bp", feature, n], [None]),
                    "torch": ("features", "step_for", ["torch", feature, n], sorted({1, 2, os.cpu_count()})),
                }
            times = {label: result.seconds for label, result in race(entrants, options.rounds).items()}
            row += [
                duration(times["ours"]),
                f"{times['torch'] / times['ours']:.2f}" if "torch" in times else "",
            ]
        rows.append(row)
    print_table(["Feature", "n", "Time", "× PyTorch", "Time at 10n", "× PyTorch"], rows)


if __name__ == "__main__":
    main()
