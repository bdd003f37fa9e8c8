"""`np.einsum`. The gradient of an operand is another einsum, with that operand and the output swapped."""

import math
from string import ascii_letters, ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.dispatch import Function
from ..core.sums import LONG, accurate_sum
from ..primitives.bridges import lowered_by
from .registry import cast, implements, operand


def _contracted(*operands: Array, subscripts: str) -> Array:
    """einsum as sums and matrix products, two operands at a time in the cheapest order."""
    inputs, output = subscripts.split("->")
    dtype = np.result_type(*operands)
    terms = [
        (term, x.astype(np.float32 if dtype == np.float16 else dtype, copy=False))
        for term, x in zip(inputs.split(","), operands)
    ]
    shapes = [np.broadcast_to(0.0, x.shape) for x in operands]
    for chosen in np.einsum_path(subscripts, *shapes, optimize=("greedy", 2**60))[0][1:]:
        group = [terms.pop(i) for i in sorted(chosen, reverse=True)]
        while len(group) > 1:
            needed = output + "".join(term for term, _ in terms + group[2:])
            group[:2] = [_product(*group[0], *group[1], needed)]
        terms += group
    return _arranged(*terms[0], output).astype(dtype, copy=False)


def _arranged(term: str, x: Array, labels: str) -> Array:
    """x with its axes in the order of `labels`, and summed over the others."""
    x = x.transpose([*map(term.index, labels), *(i for i, label in enumerate(term) if label not in labels)])
    return x if len(labels) == len(term) else accurate_sum(x, tuple(range(len(labels), len(term))))


def _product(left: str, a: Array, right: str, b: Array, needed: str) -> tuple[str, Array]:
    sizes = dict(zip(left + right, a.shape + b.shape))
    stack = "".join([label for label in left if label in right and label in needed])
    summed = "".join([label for label in left if label in right and label not in needed])
    rows = "".join([label for label in left if label not in right and label in needed])
    columns = "".join([label for label in right if label not in left and label in needed])
    s, k, m, n = [math.prod([sizes[label] for label in labels]) for labels in (stack, summed, rows, columns)]
    a = _arranged(left, a, stack + rows + summed).reshape(s, m, k)
    b = _arranged(right, b, stack + summed + columns).reshape(s, k, n)
    labels = stack + rows + columns
    return labels, (a @ b if summed else a * b).reshape([sizes[label] for label in labels])


@lowered_by(_contracted)
def _einsum(*operands: Array, subscripts: str) -> Array:
    terms = subscripts.split("->")[0].split(",")
    sizes = {label: n for term, x in zip(terms, operands) for label, n in zip(term, x.shape)}
    # NumPy's own loop starts sooner. But it adds one term after another, and without BLAS.
    if math.prod(sizes.values()) <= 4 * LONG and operands[0].dtype != np.float16:
        return np.einsum(subscripts, *operands)
    return _contracted(*operands, subscripts=subscripts)


def _operand_rule(g: Array, operands: tuple[Array, ...], i: int, subscripts: str) -> Array:
    inputs, output = subscripts.split("->")
    terms, own = inputs.split(","), operands[i]
    others = [(output, g), *((term, x) for j, (term, x) in enumerate(zip(terms, operands)) if j != i)]
    target = terms[i]
    known = "".join(label for label in target if any(label in term for term, _ in others))
    share = _einsum_op(*(x for _, x in others), subscripts=f"{','.join(t for t, _ in others)}->{known}")
    if known == target:
        return share
    # Along a label that only this operand has, every entry gets the same share.
    return np.broadcast_to(
        share[tuple(slice(None) if label in known else None for label in target)], own.shape
    )


_einsum_op: Function = declare(
    _einsum,
    joint_rule=lambda needs, g, out, *operands, subscripts: [
        _operand_rule(g, operands, i, subscripts) if need else None for i, need in enumerate(needs)
    ],
    name="einsum",
)


def _explicit(subscripts: str, operands: list[Array]) -> str:
    """Spell out the ellipses and the output, and give each broadcast axis a label of its own."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = [letter for letter in ascii_letters if letter not in subscripts]
    terms = inputs.split(",")
    extra = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands)]
    if len(terms) != len(operands) or any(n < 0 or (n and "..." not in t) for t, n in zip(terms, extra)):
        raise ValueError(f"np.einsum: {subscripts!r} does not fit the shapes {[x.shape for x in operands]}")
    batch = "".join(spare.pop() for _ in range(max(extra)))
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    if batch and "..." not in output:
        raise ValueError(f"np.einsum: the output of {subscripts!r} needs `...` too")
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, extra)]
    longer = {label for term, x in zip(terms, operands) for label, n in zip(term, x.shape) if n != 1}
    for i, x in enumerate(operands):
        for label in sorted(longer.intersection(terms[i])):
            if all(n == 1 for other, n in zip(terms[i], x.shape) if other == label):
                terms[i] = terms[i].replace(label, spare.pop())
    return f"{','.join(terms)}->{output.replace('...', batch)}"


def _without_repeats(term: str, x: Array) -> tuple[str, Array]:
    """A repeated label reads a diagonal. Taking that first leaves the rule nothing to do about it."""
    for i, label in enumerate(term):
        if (j := term.find(label, i + 1)) > 0:
            if x.shape[i] != x.shape[j]:
                raise ValueError(f"np.einsum: the label {label!r} stands for two lengths in {x.shape}")
            return _without_repeats(term.replace(label, "", 2) + label, np.diagonal(x, 0, i, j))
    return term, x


def _from_sublist(labels: Any) -> str:
    return "".join("..." if label is ... else (ascii_uppercase + ascii_lowercase)[label] for label in labels)


@implements(np.einsum)
def einsum(*args: Any, dtype: Any = None, optimize: Any = False) -> Array:
    if isinstance(args[0], str):  # `optimize` changes only the speed, and the size decides that here
        subscripts, operands = args[0], args[1:]
    else:
        subscripts, operands = ",".join(map(_from_sublist, args[1::2])), args[: len(args) // 2 * 2 : 2]
        subscripts += f"->{_from_sublist(args[-1])}" if len(args) % 2 else ""
    if dtype is not None and not all(np.can_cast(operand(x).dtype, dtype) for x in operands):
        raise TypeError(f"np.einsum cannot cast its operands to {np.dtype(dtype)} safely; use astype first")
    arrays = [cast(x, dtype) for x in operands]
    inputs, output = _explicit(subscripts, arrays).split("->")
    terms, diagonals = zip(*map(_without_repeats, inputs.split(","), arrays))
    return _einsum_op(*diagonals, subscripts=f"{','.join(terms)}->{output}")
