"""The ops, one family a file. Importing a file registers its NumPy functions."""

from . import (  # noqa: F401
    activations,
    einsum,
    elementwise,
    indexing,
    items,
    joining,
    least_squares,
    linalg,
    plain,
    products,
    reductions,
    scans,
    shape,
    statistics,
    ufunc_methods,
    windows,
)
