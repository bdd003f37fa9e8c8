"""The runs whose states release 0.1 (commit 9bf2962) wrote to data/fit-0.1. Never regenerate those files.

For each run, NAME.safetensors is `fit`'s state after two epochs, and NAME.next.safetensors is what
`observe` saw in the next two epochs of that release's unbroken run. This file, run as a script, wrote both.
"""

from functools import partial
from pathlib import Path

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

FOLDER = Path(__file__).with_name("data") / "fit-0.1"
ROWS, BATCH_SIZE = 21, 8  # so that the last batch is short
X = np.sin(np.arange(ROWS * 4.0) ** 2).reshape(ROWS, 4).astype(np.float32)
LABELS = X[:, :3].argmax(axis=1)
ADAM = partial(tb.optim.Adam, lr=0.02)


class Net(nn.Module):
    """`extra` comes first, so that a parameter newly found in it could shift all the others."""

    def __init__(self, extra=None):
        self.extra = extra
        # Batch normalisation cancels a bias, whose gradient is then rounding error, which Adam would follow.
        self.first, self.norm = nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6)
        self.dropout, self.last = nn.Dropout(0.25), nn.Linear(6, 3)

    def before(self, x):
        return self.extra(x) if self.extra else x

    def forward(self, x):
        dropped = self.dropout(tb.sigmoid(self.norm(self.first(self.before(x)))))
        self.mask = dropped.numpy() != 0
        return self.last(dropped)


class Scaled(Net):
    def before(self, x):
        return np.tanh(x * self.extra)


class Centred(Net):
    def __init__(self):
        super().__init__()
        self.register_buffer("ema", 0)

    def before(self, x):
        self.ema = 0.5 * self.ema + 0.5 * np.abs(x).mean()
        return np.tanh(x - self.ema)


# Each run gives its model, its optimiser, and what it holds that the release did not save.


def plain(optimizer):
    model = Net()
    return model, optimizer(model.parameters()), []


def outside_parameter():
    model, temperature = Net(), nn.Parameter(np.float32(1))
    return model, ADAM([temperature, *model.parameters()]), [temperature]


def integer_buffer():
    model = Centred()
    return model, ADAM(model.parameters()), []


def checkpointed_method(listed_by_hand=False, frozen_outsider=False):
    layer = nn.Linear(4, 4, bias=False)
    model = Net(tb.checkpoint(layer.forward))
    others = layer.parameters() * listed_by_hand + [nn.Parameter(np.ones(2), False)] * frozen_outsider
    layer.requires_grad_(listed_by_hand)  # the release trained it only if it was listed
    return model, ADAM(model.parameters() + others), layer.parameters() * listed_by_hand


def frozen_tensor(optimizer_first):
    model = Scaled(tb.Tensor([1, 2, 3, 4], requires_grad=True, dtype=np.float32))
    earlier = model.parameters()
    model.extra.requires_grad = False
    return model, ADAM(earlier if optimizer_first else model.parameters()), []


def tied_parameter():
    model = Net(nn.Sequential(nn.Linear(4, 4, bias=False), nn.Tanh(), nn.Linear(4, 4, bias=False)))
    model.extra[2].weight = model.extra[0].weight
    return model, ADAM(model.parameters()), []


RUNS = {
    "sgd": partial(plain, partial(tb.optim.SGD, lr=0.1)),
    "sgd-momentum": partial(plain, partial(tb.optim.SGD, lr=0.1, momentum=0.9)),
    "sgd-nesterov": partial(plain, partial(tb.optim.SGD, lr=0.1, momentum=0.9, nesterov=True)),
    "adam": partial(plain, ADAM),
    "adam-no-momentum": partial(plain, partial(ADAM, betas=(0, 0.999))),
    "adamw": partial(plain, partial(tb.optim.AdamW, lr=0.02, weight_decay=0.1)),
    "rmsprop": partial(plain, tb.optim.RMSprop),
    "rmsprop-momentum": partial(plain, partial(tb.optim.RMSprop, momentum=0.9)),
    "outside-parameter": outside_parameter,
    "integer-buffer": integer_buffer,
    "method": checkpointed_method,
    "method-listed": partial(checkpointed_method, listed_by_hand=True),
    "method-then-outsider": partial(checkpointed_method, frozen_outsider=True),
    "frozen-early": partial(frozen_tensor, optimizer_first=False),
    "frozen-late": partial(frozen_tensor, optimizer_first=True),
    "tied": tied_parameter,
}


def observe(model, optimizer, **options):
    """Fit to the end of epoch 4. Returns the history, and the last two epochs' rows, masks and losses."""
    steps = []
    temperature = optimizer.params[0] if optimizer.params[0].ndim == 0 else 1

    def loss_fn(scores, rows):
        loss = F.cross_entropy(scores * temperature, LABELS[rows])
        steps.append((rows, model.mask, [loss.item()]))
        return loss

    data = X, np.arange(ROWS)
    history = tb.fit(
        model, loss_fn, optimizer, data, epochs=4, batch_size=BATCH_SIZE, progress=False, **options
    )
    return history, dict(zip(["rows", "masks", "losses"], map(np.concatenate, zip(*steps[-6:]))))


def record(name):
    tb.manual_seed(0)
    model, optimizer, unsaved = RUNS[name]()
    halfway = {}

    def on_epoch(history):
        if len(history.loss) == 2:
            tb.save(history.state, FOLDER / f"{name}.safetensors")
            halfway.update({f"unsaved.{i}": tensor.numpy() for i, tensor in enumerate(unsaved)})

    history, seen = observe(model, optimizer, on_epoch=on_epoch)
    final = {key: value for key, value in history.state.items() if key.startswith(("model.", "rng"))}
    tb.save(seen | halfway | final, FOLDER / f"{name}.next.safetensors")


if __name__ == "__main__":
    for name in RUNS:
        record(name)
