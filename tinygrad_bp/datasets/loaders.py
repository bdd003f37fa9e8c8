"""The data sets, as arrays that are ready to train on."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..files import expanded
from .download import download_mnist
from .mnist_files import RawSplit, read_mnist

Split = tuple[NDArray[np.float32], NDArray[np.int64]]


def digits() -> tuple[Split, Split]:
    """1,797 handwritten 8×8 digits that ship with the package: `(x_train, y_train), (x_test, y_test)`.

    x is float32 in [0, 1] with shape (n, 64), and y is int64. The split is fixed: every fifth
    image of each digit is a test image, which leaves 1,442 for training and 355 for testing.

    The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
    from the UCI Machine Learning Repository, under CC BY 4.0.
    """
    table = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), delimiter=",", dtype=np.uint8)
    images, labels = table[:, :-1], table[:, -1]
    is_test = np.zeros(len(table), dtype=bool)
    for digit in range(10):
        is_test[np.flatnonzero(labels == digit)[4::5]] = True
    train, test = (images[~is_test], labels[~is_test]), (images[is_test], labels[is_test])
    return _scaled(train, brightest=16), _scaled(test, brightest=16)


def mnist(path: str | os.PathLike[str] | None = None) -> tuple[Split, Split]:
    """MNIST's handwritten 28×28 digits: `(x_train, y_train), (x_test, y_test)`.

    x is float32 in [0, 1] with shape (n, 784), and y is int64.

    With no `path`, the files (11 MB) are downloaded once, verified, and kept in the user's cache
    folder, or under `$TINYGRAD_BP_CACHE` if that is set. A `path` needs no network, and is one of:

    - a folder with the four IDX files, gzipped or not, named like `train-images-idx3-ubyte` or
      `train-images.idx3-ubyte`; Fashion-MNIST's files load too
    - the `root` of torchvision's download, which holds `MNIST/raw`
    - Keras's `mnist.npz`, or its folder

    A missing file or a failed download raises OSError, and a damaged file raises ValueError.
    MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges.
    """
    train, test = read_mnist(download_mnist() if path is None else expanded(path))
    return _scaled(train, brightest=255), _scaled(test, brightest=255)


def _scaled(split: RawSplit, brightest: int) -> Split:
    images, labels = split
    return np.divide(images.reshape(len(images), -1), brightest, dtype=np.float32), labels.astype(np.int64)
