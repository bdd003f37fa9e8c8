"""The ops, one family a file. Importing a file registers its NumPy functions."""

from . import (  # noqa: F401
    activations,
    einsum,
    elementwise,
    indexing,
    items,
    joining,
    linalg,
    plain,
    products,
    reductions,
    scans,
    shape,
    ufunc_methods,
    windows,
)
