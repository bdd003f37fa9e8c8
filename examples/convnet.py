"""A small convolutional network that reaches 99% on MNIST.

python examples/convnet.py [PATH] [--epochs N] [--draw graph.svg]
"""

import argparse

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

BATCH_SIZE, LEARNING_RATE = 64, 3e-3


def convnet():
    return nn.Sequential(
        nn.Conv2d(1, 16, 5),  # 28×28 → 24×24
        nn.MaxPool2d(2),  # pooling before the ReLU gives the same result from a quarter of the work
        nn.ReLU(),
        nn.Conv2d(16, 32, 5),  # 12×12 → 8×8
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 128),
        nn.ReLU(),
        nn.Dropout(0.25),
        nn.Linear(128, 10),
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="a copy of MNIST (default: download it once)")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draw", metavar="FILE", help="save a picture of the graph")
    args = parser.parse_args(argv)

    train, test = ((x.reshape(-1, 1, 28, 28), y) for x, y in tb.datasets.mnist(args.path))
    tb.manual_seed(args.seed)
    model = convnet()
    print(model)
    steps = args.epochs * len(tb.datasets.batches(*train, batch_size=BATCH_SIZE))
    history = tb.fit(
        model,
        F.cross_entropy,
        tb.optim.AdamW(model.parameters()),
        train,
        epochs=args.epochs,
        batch_size=BATCH_SIZE,
        validation=test,
        jit=True,
        schedule=tb.optim.cosine_decay(LEARNING_RATE, steps),
        on_epoch=lambda history: print(f"epoch {len(history.loss)}: {history.summary()}"),
    )
    print(f"test accuracy: {history.accuracy[-1]:.4f}")

    if args.draw:
        images, labels = (array[:BATCH_SIZE] for array in test)
        loss = F.cross_entropy(model(tb.Tensor(images, name="images")), labels).named("loss")
        tb.draw(loss, model).save(args.draw)


if __name__ == "__main__":
    main()
