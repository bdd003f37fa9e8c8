"""Large sums go through BLAS by a plan for their layout. Exact integer arithmetic is the oracle."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_bp.core.sums import accurate_sum
from tinygrad_bp.ops.reductions import sum_of_product


@given(st.data(), st.sampled_from([np.float32, np.float64]), st.booleans(), st.sampled_from([1, 1, -1, 2]))
def test_any_axes_in_any_layout(data, dtype, keepdims, step):
    lengths = data.draw(st.lists(st.sampled_from([1, 2, 5]), max_size=3))
    shape = data.draw(st.permutations([*lengths, data.draw(st.sampled_from([64, 700, 1024, 2100]))]))
    order = data.draw(st.permutations(range(len(shape))))
    axes = tuple(data.draw(st.sets(st.sampled_from(order))))
    whole = np.random.default_rng(0).integers(-9, 9, (2, *shape))
    (a, b), (x, y) = (
        [part[::step].transpose(order) for part in pair] for pair in (whole, whole.astype(dtype))
    )
    for axis in None, -1, axes:
        total, expected = accurate_sum(x, axis, keepdims), a.sum(axis, keepdims=keepdims).astype(dtype)
        assert_array_equal(total, expected, strict=True)
        assert type(total) is type(expected)
    assert_array_equal(
        sum_of_product(x, y, axes), (a * b).sum(axes, keepdims=True).astype(dtype), strict=True
    )


def test_the_sum_of_a_whole_long_array_keeps_its_digits():
    x = np.full(10_000_000, 0.1, np.float32)
    assert_allclose(accurate_sum(x), float(x[0]) * x.size, rtol=5e-7)
