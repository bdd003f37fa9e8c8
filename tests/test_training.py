"""`fit`, against the manual loop that it stands for."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_equal

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F
from tinygrad_bp.training.validation import validate

X = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
Y = X[:, :3].argmax(axis=1)
SCHEDULE = tb.optim.cosine_decay(0.05, 16)


def make(seed=0, optimizer=tb.optim.Adam):
    tb.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))
    return model, optimizer(model.parameters())


def fit(model, optimizer, train=(X, Y), loss_fn=F.cross_entropy, **options):
    defaults = {"epochs": 4, "batch_size": 16, "validation": (X, Y), "schedule": SCHEDULE, "progress": False}
    return tb.fit(model, loss_fn, optimizer, train, **defaults | options)


def accuracy(model, x, y, batch_size=256, loss_fn=lambda output, y: output.sum()):
    return validate(model, loss_fn, (x, y), batch_size, y)[1]


def test_fit_is_the_manual_loop():
    model, optimizer = make()
    losses, validation_losses, accuracies = [], [], []
    for _ in range(4):
        model.train()
        for x, y in tb.datasets.batches(X, Y, batch_size=16):
            optimizer.lr = SCHEDULE(len(losses))
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        accuracies.append(np.mean(model.eval()(X).numpy().argmax(axis=1) == Y))
        validation_losses.append(F.cross_entropy(model(X), Y).item())

    fitted, optimizer = make()
    history = fit(fitted.eval(), optimizer)
    assert_equal(fitted.state_dict(), model.state_dict())
    assert history.loss == pytest.approx(np.reshape(losses, (4, 4)) @ [16, 16, 16, 2] / 50, rel=1e-12)
    assert history.validation_loss == pytest.approx(validation_losses, rel=1e-6)
    assert history.accuracy == accuracies
    assert history.accuracy[-1] > 0.8


def test_tensors_serve_as_data_and_validation_changes_nothing():
    plain, other = fit(*make()), fit(*make(), (tb.Tensor(X), tb.Tensor(Y)), validation=None)
    assert (other.loss, other.accuracy) == (plain.loss, [])


@pytest.mark.parametrize("optimizer", [tb.optim.SGD, tb.optim.Adam, tb.optim.AdamW, tb.optim.RMSprop])
def test_two_and_two_epochs_equal_four_bit_for_bit(optimizer, tmp_path):
    whole = fit(*make(0, optimizer))
    fit(*make(0, optimizer), epochs=2, on_epoch=lambda history: tb.save(history.state, tmp_path / "state"))
    resumed = fit(*make(1, optimizer), resume=tb.load(tmp_path / "state"))
    assert resumed == whole
    assert_equal(resumed.state, whole.state)


def test_the_callback_sees_each_epoch_and_its_state_is_a_snapshot():
    states = []
    whole = fit(*make(), on_epoch=lambda history: states.append(history.state))
    assert [len(state["history.loss"]) for state in states] == [1, 2, 3, 4]
    for state in states:
        assert_equal(fit(*make(1), resume=state).state, whole.state)


def test_a_state_that_does_not_fit_changes_nothing():
    state = fit(*make(0, tb.optim.SGD)).state
    model, optimizer = make(1)
    before = model.state_dict(), optimizer.state_dict(), tb.get_rng_state()
    with pytest.raises(ValueError, match="missing: optimizer.beta1"):
        fit(model, optimizer, resume=state)
    with pytest.raises(ValueError, match="missing: rng"):
        fit(model, optimizer, resume=model.state_dict())
    with pytest.raises(TypeError, match="tb.load"):
        fit(model, optimizer, resume="run.safetensors")
    with pytest.raises(ValueError, match='whole run.*start with "model."'):
        model.load_state_dict(state)
    assert_equal((model.state_dict(), optimizer.state_dict(), tb.get_rng_state()), before)


def test_the_progress_bar_can_be_turned_off(capsys):
    fit(*make())
    assert capsys.readouterr() == ("", "")
    fit(*make(), progress=True)
    assert "0/16" in capsys.readouterr().err


def test_nan_in_the_data_is_blamed_before_it_reaches_the_weights():
    model = nn.Linear(4, 3)
    with pytest.raises(
        FloatingPointError, match=r"loss is nan at epoch 1, step \d: the training data holds NaN"
    ):
        fit(model, tb.optim.SGD(model.parameters()), (np.where(X > 1.9, np.nan, X), Y))
    assert np.isfinite(model.weight.data).all()


def test_divergence_blames_the_learning_rate():
    model = nn.Linear(4, 4)
    with pytest.raises(FloatingPointError, match=r"epoch 1, step 2: the learning rate, 1e\+30, is probably"):
        fit(model, tb.optim.SGD(model.parameters(), 1e30), (X, X), F.mse_loss, schedule=None)


def test_a_bad_first_loss_points_to_anomaly_detection():
    with pytest.raises(FloatingPointError, match="epoch 1, step 1: .*detect_anomaly"):
        fit(*make(), loss_fn=lambda out, y: np.log(out).mean())


def test_a_bad_gradient_points_to_anomaly_detection_too():
    with pytest.raises(FloatingPointError, match="detect_anomaly"):
        fit(*make(), loss_fn=lambda out, y: np.sqrt(out - out).mean())


def test_weights_ruined_by_an_epochs_last_step_never_reach_the_callback():
    seen = []
    with pytest.raises(FloatingPointError, match="weights are not finite at epoch 2, step 4"):
        fit(
            *make(),
            schedule=lambda step: 0.01 if step < 7 else 1e300,
            on_epoch=lambda h: seen.append(h.state),
        )
    assert len(seen) == 1


def test_nothing_to_train_on_is_an_error():
    with pytest.raises(ValueError, match="0 examples"):
        fit(*make(), (X[:0], Y[:0]))


def test_a_validation_set_that_does_not_fit_is_refused_before_training():
    model, optimizer = make()
    before = model.state_dict()
    with pytest.raises(IndexError, match="3 is outside 0 to 2"):
        fit(model, optimizer, validation=(X, Y + 1))
    assert_equal(model.state_dict(), before)


def test_accuracy_of_labels_and_of_one_hot_rows():
    scores, labels = np.array([[2, 1], [0, 3], [5, 4], [np.nan, 0], [1, 2]]), np.array([0, 1, 1, 0, 1])
    assert accuracy(nn.Sequential(), scores, labels, batch_size=2) == 0.6
    assert accuracy(nn.Sequential(), scores, np.eye(2)[labels], batch_size=2) == 0.6


@pytest.mark.parametrize(
    ("scores", "targets"),
    [(X[:, :1], np.ones((50, 1))), (X[:, 0], Y), (X, X), (X, Y[:, None])],
    ids=["one output", "no class axis", "regression", "a column of labels"],
)
def test_only_a_classifier_has_an_accuracy(scores, targets):
    assert accuracy(nn.Sequential(), scores, targets) is None


@pytest.mark.parametrize("targets", [X[:, :1] * 2, X], ids=["regression", "autoencoder"])
def test_regression_has_a_validation_loss(targets):
    model = nn.Linear(4, targets.shape[1])
    data = X, targets
    history = fit(model, tb.optim.SGD(model.parameters()), data, F.mse_loss, validation=data)
    assert history.validation_loss[-1] == pytest.approx(np.mean((model(X).numpy() - targets) ** 2), rel=1e-6)
    assert (len(history.validation_loss), history.accuracy) == (4, [])
    assert "validation loss" in history.summary()


@pytest.mark.parametrize(
    ("last", "loss_fn"),
    [(np.positive, F.binary_cross_entropy_with_logits), (F.sigmoid, nn.BCELoss())],
)
def test_a_classifier_with_one_output(last, loss_fn):
    model, data = nn.Sequential(nn.Linear(4, 1), last), (X, (X[:, :1] > 0).astype(np.float32))
    history = fit(model, tb.optim.Adam(model.parameters()), data, loss_fn, validation=data)
    assert history.accuracy[-1] == np.mean((model[0](X).numpy() > 0) == data[1])


def test_validation_takes_labels_or_one_hot_rows_whichever_training_has():
    rows = np.eye(3, dtype=np.float32)[Y]
    by_label = partial(fit, loss_fn=lambda out, y: -F.log_softmax(out)[np.arange(len(y)), y].mean())
    assert by_label(*make(), validation=(X, rows)) == by_label(*make())
    assert by_label(*make(), validation=(X, Y.astype(float))) == by_label(*make())
    by_row = partial(fit, train=(X, rows), loss_fn=F.half_sse_loss)
    assert by_row(*make(), validation=(X, Y)) == by_row(*make(), validation=(X, rows))


def test_validation_leaves_a_loss_with_state_or_random_draws_as_it_was():
    for make_loss in BalancedLoss, lambda model: lambda out, y: F.cross_entropy(F.dropout(out), y):
        losses = []
        for validation in None, (X, Y):
            model, optimizer = make()
            losses.append(fit(model, optimizer, loss_fn=make_loss(model), validation=validation).loss)
        assert losses[0] == losses[1]


@pytest.mark.parametrize("jit", [False, True])
def test_groups_and_a_scheduler_are_resumed(jit):
    def run(seed, **options):
        model = make(seed)[0]
        groups = [{"params": model[:2].parameters(), "lr": 0.03}, {"params": model[4].parameters()}]
        optimizer = tb.optim.Adam(groups)
        scheduler = tb.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
        return fit(model, optimizer, **{"schedule": scheduler, "jit": jit} | options)

    whole, state = run(0), run(0, epochs=2).state
    assert whole.state["optimizer.lr"].tolist() == [0.015, 0.0005]
    assert_equal(run(1, resume=state).state, whole.state)
    with pytest.raises(ValueError, match="pass it as `schedule`"):
        run(1, resume=state, schedule=None)


def test_accuracy_puts_each_layers_mode_back():
    model, _ = make()
    model[1].eval()
    accuracy(model, X, Y)
    assert [layer.training for layer in model] == [True, False, True, True, True]


def test_arguments_that_could_not_train_the_model_are_refused():
    (model, own), (_, other) = make(), make()
    with pytest.raises(ValueError, match="another model's"):
        tb.fit(model, F.cross_entropy, other, (X, Y), epochs=1)
    with pytest.raises(TypeError, match="pair of arrays"):
        tb.fit(model, F.cross_entropy, own, tb.datasets.batches(X, Y, batch_size=5), epochs=1)


def test_a_jitted_model_trains_like_the_plain_one():
    losses = []
    for wrap in (tb.jit, lambda model: model):
        model, optimizer = make()
        losses.append(
            tb.fit(wrap(model), F.cross_entropy, optimizer, (X, Y), epochs=2, validation=(X, Y)).loss
        )
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_an_epochs_loss_is_the_mean_over_its_rows():
    model = nn.Linear(4, 1)
    y = np.arange(33.0)[:, None]
    errors = X[:33] @ model.weight.numpy().T + model.bias.numpy() - y
    history = tb.fit(model, F.mse_loss, tb.optim.SGD(model.parameters(), lr=0), (X[:33], y), epochs=1)
    assert history.loss == pytest.approx([np.mean(errors**2)], rel=1e-6)


def test_a_last_batch_of_one_row_is_named_and_can_be_dropped():
    data, steps = (X[:33], Y[:33]), []
    with pytest.raises(ValueError, match="33 rows in batches of 16.*one row.*drop_last=True"):
        fit(*make(), data)
    history = fit(*make(), data, drop_last=True, schedule=lambda step: steps.append(step) or 0.01)
    assert steps == list(range(8)) and history.state["model.1.num_batches_tracked"] == 8
    with pytest.raises(ValueError, match="5 examples in 0 batches"):
        fit(*make(), (X[:5], Y[:5]), drop_last=True)


def test_pandas_serves_as_data_by_position():
    pd = pytest.importorskip("pandas")
    x = np.column_stack([X[:, :3], X[:, 3] > 0])
    frame = pd.DataFrame(x, index=np.arange(50)[::-1]).astype({3: bool})
    data = frame, pd.Series(Y, index=np.roll(np.arange(50), 7))
    assert fit(*make(), data, validation=data) == fit(*make(), (x, Y), validation=(x, Y))
    frame.iloc[0, 0] = np.nan
    with pytest.raises(FloatingPointError, match="training data holds NaN"):
        fit(*make(), data, validation=None)


def test_a_parameter_outside_the_model_is_resumed():
    def run(seed, **options):
        model, temperature = make(seed)[0], nn.Parameter(np.float32(1))
        optimizer = tb.optim.Adam([temperature, *model.parameters()])
        history = fit(
            model, optimizer, loss_fn=lambda out, y: F.cross_entropy(out * temperature, y), **options
        )
        return history, temperature.item()

    whole = run(0)
    assert run(1, resume=run(0, epochs=2)[0].state) == whole and whole[1] != 1


class BalancedLoss(nn.Module):
    """Divides by its own running mean, and penalises the model's weights."""

    def __init__(self, model):
        self.model = model
        self.register_buffer("mean", 1)

    def forward(self, scores, y):
        loss = F.cross_entropy(scores, y) + 0.01 * (self.model[0].weight ** 2).sum()
        self.mean = 0.9 * self.mean + 0.1 * loss.item()
        return loss / self.mean


def test_a_loss_that_is_a_module_is_resumed_if_the_state_has_it():
    def run(seed, **options):
        model, optimizer = make(seed)
        return fit(model, optimizer, loss_fn=BalancedLoss(model), **options)

    state = run(0, epochs=2).state
    assert_equal(run(1, resume=state).state, run(0).state)
    without = {key: value for key, value in state.items() if not key.startswith("loss_fn.")}
    assert_equal(run(1, resume=without, epochs=2).state["model.0.weight"], state["model.0.weight"])


def test_accuracy_lets_an_override_of_train_undo_its_work():
    class Switch(nn.Sequential):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    model = nn.Sequential(Switch())
    accuracy(model, X[:, :3], Y)
    assert model[0].merged is False


@pytest.mark.parametrize(
    ("loss_fn", "padding"),
    [
        (F.cross_entropy, -100),
        (nn.CrossEntropyLoss(ignore_index=0), 0),
        (partial(F.nll_loss, ignore_index=0), 0),
    ],
)
def test_accuracy_leaves_out_the_labels_that_the_loss_does(loss_fn, padding):
    scores, labels = np.eye(3)[[1, 1, 2, 2, 1, 1]], np.array([1, padding, 2, 1, padding, 1])
    assert accuracy(nn.Sequential(), scores, labels, 4, loss_fn) == 0.75
