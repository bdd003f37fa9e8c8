"""The engine on random graphs, and on random mixes of ops, writes and passes."""

from functools import partial

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from numpy.testing import assert_allclose
from random_graphs import STEPS, complex_step_gradient, programs, run, value_and_gradients, vectors

import tinygrad_bp as tb

assert_close = partial(assert_allclose, rtol=1e-9, atol=1e-11)


@given(programs, vectors, vectors)
def test_random_graphs_match_the_complex_step(program, x, y):
    value, dx, dy = value_and_gradients(partial(run, program), x, y)
    assert_close(value, run(program, x, y))
    assert_close(dx, complex_step_gradient(lambda x: run(program, x, y), x))
    assert_close(dy, complex_step_gradient(lambda y: run(program, x, y + 0j), y))


@given(programs, vectors, vectors)
def test_second_derivatives_of_random_graphs(program, x, y):
    tb.testing.gradcheck(lambda x, y: run(program, x, y) + (x @ y) ** 2, x, y, order=2)


picks = st.integers(0, 30)
spans = st.sampled_from([slice(0, 2), slice(1, 3), slice(None, None, -1)])


class Engine(RuleBasedStateMachine):
    """Each tensor has a twin: a complex ndarray whose row i carries the derivative by the leaf's entry i.

    The twins get the same operations from NumPy itself, so they know nothing of graphs.
    """

    @initialize(x=vectors)
    def start(self, x):
        self.leaf = tb.Tensor(x, requires_grad=True)
        self.pairs = [(self.leaf, x + 1e-30j * np.eye(3))]
        self.expected = np.zeros(3)
        self.released = False
        self.stale = set()

    def pick(self, i):
        return self.pairs[-1 - i % len(self.pairs)]

    def attempt(self, action, *tensors, writes_to=None):
        """Whether it ran. It must be refused exactly if it uses a stale tensor or writes to the leaf."""
        expect_refusal = writes_to is self.leaf or not self.stale.isdisjoint(tensors)
        try:
            action()
        except RuntimeError as error:
            assert expect_refusal, error
            return False
        assert not expect_refusal
        return True

    @rule(name=st.sampled_from(sorted(STEPS)), i=picks, j=picks, recording=st.booleans())
    def compute(self, name, i, j, recording):
        (a, twin_a), (b, twin_b) = self.pick(i), self.pick(j)
        if self.stale.isdisjoint([a, b]):
            result = STEPS[name](a, b) if recording else tb.no_grad()(STEPS[name])(a, b)
            twin = np.array([STEPS[name](*rows) for rows in zip(twin_a, twin_b)])
            self.pairs.append((result, twin if recording else twin.real + 0j))

    @rule(i=picks, j=picks)
    def add_in_place(self, i, j):
        (a, twin_a), (b, twin_b) = self.pick(i), self.pick(j)
        if self.attempt(lambda: a.__iadd__(np.sin(b)), a, b, writes_to=a):
            twin_a += np.sin(twin_b)

    @rule(i=picks, j=picks, index=spans | st.just([0, 0, 2]))
    def assign(self, i, j, index):
        (a, twin_a), (b, twin_b) = self.pick(i), self.pick(j)
        values = slice(len(np.arange(3)[index]))
        if self.attempt(lambda: a.__setitem__(index, b[values]), a, b, writes_to=a):
            twin_a[:, index] = twin_b[:, values].copy()

    @rule(i=picks, span=spans, assigned_back=st.booleans())
    def scale_a_view(self, i, span, assigned_back):
        a, twin = self.pick(i)
        if a is not self.leaf and a not in self.stale:
            view = a[span]
            view *= 0.5
            twin[:, span] *= 0.5
            if assigned_back:
                a[span] = view
            else:
                self.stale.add(a)

    @rule(i=picks, c=vectors)
    def reuse_the_callers_array(self, i, c):
        a, twin = self.pick(i)
        if a not in self.stale:
            scratch = c / 2
            self.pairs.append((a * scratch, twin * scratch))
            scratch[:] = 99

    @rule(step=vectors, through_data=st.booleans())
    def update_the_leaf(self, step, through_data):
        if through_data:
            self.leaf.data -= step / 8
        else:
            with tb.no_grad():
                self.leaf -= step / 8
        self.pairs[0][1][:] -= step / 8

    @rule(i=picks, seed=vectors, retain=st.booleans())
    def backward(self, i, seed, retain):
        a, twin = self.pick(i)
        try:
            a.backward(seed, retain_graph=retain)
        except RuntimeError as error:
            may_be_released = self.released and "retain_graph" in str(error)
            assert a in self.stale or may_be_released or not twin.imag.any()
        else:
            self.expected += twin.imag @ seed / 1e-30
            self.released |= not retain

    @rule()
    def zero_grad(self):
        self.leaf.grad, self.expected = None, np.zeros(3)

    @invariant()
    def every_result_is_right_or_refused(self):
        assert_close(np.zeros(3) if self.leaf.grad is None else self.leaf.grad, self.expected)
        for tensor, twin in self.pairs[-4:]:
            if self.attempt(tensor.numpy, tensor):
                assert_close(tensor.numpy(), twin[0].real)


TestEngine = Engine.TestCase
TestEngine.settings = settings(stateful_step_count=25)
