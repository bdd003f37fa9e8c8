"""A two-block transformer that learns the source of Python's argparse, a character at a time."""

import argparse
import inspect

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

CONTEXT, WIDTH, HEADS, BATCH_SIZE = 48, 64, 4, 16


class Block(nn.Module):
    def __init__(self):
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.think = nn.Sequential(nn.LayerNorm(WIDTH), nn.MLP([WIDTH, 4 * WIDTH, WIDTH], init="glorot"))

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.attend(x).reshape(batch, length, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        future = np.triu(np.full((length, length), -np.inf, np.float32), 1)  # no position may see a later one
        attention = tb.softmax(q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5 + future, -1).named("attention")
        x = (x + self.merge((attention @ v).swapaxes(1, 2).reshape(x.shape))).named("attended")
        return (x + self.think(x)).named("block")


class Transformer(nn.Module):
    def __init__(self, vocabulary):
        self.token, self.position = nn.Embedding(vocabulary, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocabulary))

    def forward(self, codes):
        x = (self.token(codes) + self.position(np.arange(codes.shape[1]))).named("embedded")
        return self.head(self.blocks(x)).named("logits")

    def loss(self, windows):
        return F.cross_entropy(self(windows[:, :-1]).swapaxes(1, 2), windows[:, 1:]).named("loss")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--draw", metavar="FILE", help="save a picture of the graph")
    args = parser.parse_args(argv)
    alphabet, codes = np.unique(list(inspect.getsource(argparse)), return_inverse=True)
    train, test = (np.lib.stride_tricks.sliding_window_view(part, CONTEXT + 1)
                   for part in np.split(codes, [len(codes) * 9 // 10]))  # fmt: skip
    tb.manual_seed(0)
    rng, model = np.random.default_rng(0), Transformer(len(alphabet))
    opt, schedule = tb.optim.AdamW(model.parameters()), tb.optim.cosine_decay(6e-3, args.steps)

    @tb.jit
    def learn(windows):
        opt.zero_grad()
        loss = model.loss(windows)
        loss.backward()
        tb.optim.clip_grad_norm_(model.parameters(), 1.0)
        opt.step()
        return loss

    for step in range(args.steps):
        opt.lr = schedule(step)
        loss = learn(train[rng.integers(len(train), size=BATCH_SIZE)])
        if step % 250 == 0:
            print(f"step {step}: loss {loss:.3f}")
    with tb.no_grad():
        print(f"held-out loss: {model.loss(test[::CONTEXT]):.3f} nats per character")
        text = list(test[0])
        for _ in range(300):
            logits = model(np.array([text[-CONTEXT:]])).numpy()[0, -1]
            text.append(np.argmax(logits + 0.7 * rng.gumbel(size=len(logits))))  # sample at temperature 0.7
    print("".join(alphabet[text]))
    if args.draw:
        tb.draw(model.loss(train[:BATCH_SIZE]), model, depth=2).save(args.draw)


if __name__ == "__main__":
    main()
