"""Time each family of ops, forward and backward, beside PyTorch and HIPS autograd.

    python benchmarks/ops.py [WORD ...]

prints a Markdown table, of only the rows that contain a WORD if any is given. Each figure is the least
CPU time of several runs on one thread, in float64. The forward pass records the graph. The backward
pass takes a random upstream gradient and ends with the inputs' gradients in the user's hands.
"""

import sys
import time
import warnings

import autograd
import autograd.numpy as anp
import numpy as np
import torch
from autograd.scipy.special import expit, logsumexp
from threadpoolctl import threadpool_limits

import tinygrad_bp as tb

SIZES = (8, 512)
SECONDS_PER_CELL = 0.12

# The label, the operands, NumPy's spelling, and PyTorch's where that is not the same with `np` as `torch`.
# Operands are n×n: "m" is any matrix, "p" has entries near 1 and "s" is positive definite. "v" is a vector.
ROWS = [
    ("multiply", "mm", "a * b", None),
    ("broadcast add", "mv", "a + b", None),
    ("exp", "m", "np.exp(a)", None),
    ("tanh", "m", "np.tanh(a)", None),
    ("power", "p", "a ** 2.5", None),
    ("logaddexp", "mm", "np.logaddexp(a, b)", None),
    ("maximum", "mm", "np.maximum(a, b)", None),
    ("clip", "m", "np.clip(a, -1, 1)", None),
    ("where", "mm", "np.where(a > 0, a, b)", None),
    ("sinc", "m", "np.sinc(a)", None),
    ("sigmoid", "m", "sigmoid(a)", "torch.sigmoid(a)"),
    ("logsumexp", "m", "logsumexp(a, 1)", "torch.logsumexp(a, 1)"),
    ("sum", "m", "np.sum(a, 1)", None),
    ("max", "m", "np.max(a, 1)", "torch.amax(a, 1)"),
    ("std", "m", "np.std(a, 1)", "torch.std(a, 1, correction=0)"),
    ("prod", "p", "np.prod(a, 1)", None),
    ("cumsum", "m", "np.cumsum(a, 1)", None),
    ("cumprod", "p", "np.cumprod(a, 1)", None),
    ("sort", "m", "np.sort(a, 1)", "torch.sort(a, 1).values"),
    ("reshape", "m", "np.reshape(a.T, (-1,))", None),
    ("concatenate", "mm", "np.concatenate([a, b], 1)", None),
    ("tile", "m", "np.tile(a, (2, 2))", None),
    ("pad constant", "m", "np.pad(a, 2, 'constant')", "F.pad(a, (2, 2, 2, 2))"),
    ("pad reflect", "m", "np.pad(a, 2, 'reflect')", "F.pad(a[None], (2, 2, 2, 2), 'reflect')[0]"),
    ("slice", "m", "a[1:, ::2]", None),
    ("gather rows", "m", "a[rows]", None),
    ("gather entries", "m", "a[grid, grid.T]", None),
    ("matmul", "mm", "a @ b", None),
    ("einsum product", "mm", "np.einsum('ij,kj->ik', a, b)", None),
    ("einsum rows", "mm", "np.einsum('ij,ij->i', a, b)", None),
    ("einsum form", "vmv", "np.einsum('i,ij,j->', a, b, c)", None),
    ("convolve", "mv", "np.convolve(a.ravel(), b[:8], 'valid')",
     "F.conv1d(a.view(1, -1), b[:8].flip(0).view(1, 1, -1))[0]"),
    ("norm", "m", "np.linalg.norm(a)", None),
    ("solve", "sv", "np.linalg.solve(a, b)", None),
    ("inv", "s", "np.linalg.inv(a)", None),
    ("slogdet", "s", "np.linalg.slogdet(a)[1]", None),
    ("cholesky", "s", "np.linalg.cholesky(a)", None),
    ("eigh", "s", "np.linalg.eigh(a)[0]", None),
]  # fmt: skip


def operand(kind, n, rng):
    x = rng.normal(size=n if kind == "v" else (n, n))
    return 1 + x / 100 if kind == "p" else x @ x.T / n + np.eye(n) if kind == "s" else x


def as_function(source, arity, **names):
    return eval(f"lambda {', '.join('abc'[:arity])}: {source}", names)


def passes_of_tensors(f, tensors, upstream):
    def backward(out):
        out.backward(upstream)
        grads = [tensor.grad for tensor in tensors]
        for tensor in tensors:
            tensor.grad = None
        return grads

    return lambda: f(*tensors), backward


def contenders(kinds, source, torch_source, n):
    """For each library, a forward pass and a backward pass that takes its result."""
    rng = np.random.default_rng(0)
    arrays = [operand(kind, n, rng) for kind in kinds]
    indices = {"rows": rng.integers(n, size=n), "grid": rng.integers(n, size=(n, n))}
    torch_indices = {name: torch.tensor(index) for name, index in indices.items()}

    ours = as_function(source, len(kinds), np=np, sigmoid=tb.sigmoid, logsumexp=tb.logsumexp, **indices)
    hips = as_function(source, len(kinds), np=anp, sigmoid=expit, logsumexp=logsumexp, **indices)
    torch_source = torch_source or source.replace("np.", "torch.")
    theirs = as_function(torch_source, len(kinds), torch=torch, F=torch.nn.functional, **torch_indices)
    upstream = rng.normal(size=np.shape(ours(*arrays)))
    hips_forward = autograd.make_vjp(hips, tuple(range(len(kinds))))
    return [
        passes_of_tensors(ours, [tb.Tensor(x, requires_grad=True) for x in arrays], upstream),
        passes_of_tensors(
            theirs, [torch.tensor(x, requires_grad=True) for x in arrays], torch.tensor(upstream)
        ),
        (lambda: hips_forward(*arrays), lambda recorded: recorded[0](upstream)),
    ]


def cell(forward, backward):
    """Microseconds forward and backward, or a dash if the library has no rule."""
    try:
        backward(forward())
    except (AssertionError, NotImplementedError, TypeError, ValueError):
        if forward.__qualname__.startswith("passes_of_tensors"):
            raise
        return "–"
    runs, end = [], time.process_time() + SECONDS_PER_CELL
    while len(runs) < 3 or time.process_time() < end:
        start = time.process_time()
        out = forward()
        middle = time.process_time()
        backward(out)
        runs.append((middle - start, time.process_time() - middle))
        del out
    return " + ".join(f"{seconds * 1e6:,.0f}" for seconds in np.min(runs, axis=0))


def main(words):
    torch.set_num_threads(1)
    np.ones(30 << 17)  # freeing 30 MB makes glibc keep its pages; else the first library pays the page faults
    warnings.simplefilter("ignore")
    columns = [f"{name}, n={n}" for n in SIZES for name in ("tinygrad_bp", "PyTorch", "autograd")]
    print(f"| µs forward + backward | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for label, *row in ROWS:
        if not words or any(word in label for word in words):
            cells = [cell(*passes) for n in SIZES for passes in contenders(*row, n)]
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:])
