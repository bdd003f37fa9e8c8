"""States that release 0.1 saved resume, and go on as that release's own runs did."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from released_runs import FOLDER, RUNS, observe

import tinygrad_bp as tb

ROUNDING = {"rtol": 1e-4, "atol": 1e-5}  # of float32 over six steps, in any order of summation


@pytest.mark.parametrize("name", RUNS)
def test_a_released_state_resumes_with_the_same_shuffles_masks_and_weights(name):
    state, expected = tb.load(FOLDER / f"{name}.safetensors"), tb.load(FOLDER / f"{name}.next.safetensors")
    model, optimizer, unsaved = RUNS[name]()
    for i, tensor in enumerate(unsaved):  # the file lacks them, so loading must leave them alone
        tensor.data = expected[f"unsaved.{i}"]
    tb.manual_seed(1)

    history, seen = observe(model, optimizer, resume=state)
    assert_array_equal(seen["rows"], expected["rows"])
    assert_array_equal(seen["masks"], expected["masks"])
    assert_array_equal(history.state["rng"], expected["rng"])
    assert_allclose(seen["losses"], expected["losses"], **ROUNDING)
    for key in state:
        if key.startswith("model."):
            assert_allclose(history.state[key], expected[key], err_msg=key, **ROUNDING)
    assert history.loss[:2] == state["history.loss"].tolist()
