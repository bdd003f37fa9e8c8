"""Layers as a course asks for them, right and wrong. They are model-written, not students' work."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Submission(NamedTuple):
    forward: Callable
    backward: Callable
    examples: Callable  # from a generator to the arguments
    wrong: str = ""  # the arguments whose gradients are wrong
    refused: str = ""  # words of the error, if `forward` cannot be checked


def normal(*shapes, then=()):
    return lambda rng: [*(rng.standard_normal(shape) for shape in shapes), *then]


def altered(backward, position, change):
    """`backward` with a slip in one of its results."""

    def slipped(*args):
        grads = list(backward(*args))
        grads[position] = change(grads[position], *args)
        return tuple(grads)

    return slipped


def affine(x, w, b):
    return x.reshape(len(x), -1) @ w + b, (x, w, b)


def affine_back(dout, cache):
    x, w, _ = cache
    return (dout @ w.T).reshape(x.shape), x.reshape(len(x), -1).T @ dout, dout.sum(axis=0)


def affine_back_loops(dout, cache):
    x, w, b = cache
    dx, dw, db = np.zeros_like(x), np.zeros_like(w), np.zeros_like(b)
    for n in range(len(x)):
        dx[n] = w @ dout[n]
        dw += np.outer(x[n], dout[n])
        db += dout[n]
    return [dx, dw, db]


def relu(x):
    return np.maximum(0, x), x


def relu_in_place(x):
    x[x < 0] = 0
    return x, x


def relu_back_in_place(dout, x):
    dout[x <= 0] = 0
    return dout


def sigmoid(x):
    out = 1 / (1 + np.exp(-x))
    return out, out


def sigmoid_keeping_x(x):
    return 1 / (1 + np.exp(-x)), x


def sigmoid_stable(x):
    e = np.exp(-np.abs(x))
    out = np.where(x >= 0, 1, e) / (1 + e)
    return out, out


def softmax_loss(x, y):
    p = np.exp(x - x.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    return -np.log(p[np.arange(len(x)), y]).mean(), (p, y)


def softmax_loss_unshifted(x, y):
    p = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    return -np.log(p[np.arange(len(x)), y]).mean(), (p, y)


def softmax_loss_by_logs(x, y):
    z = x - x.max(axis=1, keepdims=True)
    log_p = z - np.log(np.exp(z).sum(axis=1, keepdims=True))
    return float(-log_p[np.arange(len(x)), y].sum() / len(x)), (np.exp(log_p), y)


def softmax_back(dout, cache):
    p, y = cache
    p[np.arange(len(p)), y] -= 1
    return dout * p / len(p)


def softmax_back_staged(dout, cache):
    p, y = cache
    dp = -np.eye(p.shape[1])[y] / p * dout / len(p)
    return p * (dp - (dp * p).sum(axis=1, keepdims=True))


def batch_norm(x, gamma, beta, options):
    mean, var = x.mean(axis=0), x.var(axis=0)
    options["running_mean"] = 0.9 * options.get("running_mean", 0) + 0.1 * mean
    std = np.sqrt(var + options["eps"])
    return gamma * (x - mean) / std + beta, (x - mean, std, gamma)


def batch_norm_back(dout, cache):
    centred, std, gamma = cache
    unit = centred / std
    dx = gamma / std * (dout - dout.mean(axis=0) - unit * (dout * unit).mean(axis=0))
    return dx, (dout * unit).sum(axis=0), dout.sum(axis=0)


def batch_norm_back_staged(dout, cache, through_variance=True):
    centred, std, gamma = cache
    dunit = dout * gamma
    dvar = -0.5 * (dunit * centred).sum(axis=0) / std**3 * through_variance
    dcentred = dunit / std + 2 * centred * dvar / len(dout)
    return dcentred - dcentred.mean(axis=0), (dout * centred / std).sum(axis=0), dout.sum(axis=0)


def dropout(x, options):
    mask = np.ones(x.shape)
    if options["mode"] == "train":
        mask = (np.random.default_rng(options.get("seed")).random(x.shape) < options["p"]) / options["p"]
    return x * mask, mask


def windows(shape, size, stride):
    """Each output position, with the rows and columns that it reads."""
    for i, j in np.ndindex(*((n - size) // stride + 1 for n in shape[2:])):
        yield i, j, slice(i * stride, i * stride + size), slice(j * stride, j * stride + size)


def conv(x, w, b, options):
    stride, pad = options["stride"], options["pad"]
    padded = np.zeros((*x.shape[:2], x.shape[2] + 2 * pad, x.shape[3] + 2 * pad))
    padded[:, :, pad:-pad, pad:-pad] = x
    patches = sliding_window_view(padded, w.shape[2:], axis=(2, 3))[:, :, ::stride, ::stride]
    return np.einsum("ncijkl,fckl->nfij", patches, w) + b[:, None, None], (padded, w, stride, pad)


def conv_loops(x, w, b, options):
    stride, pad = options["stride"], options["pad"]
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    out = np.zeros((len(x), len(w), *((n - w.shape[2]) // stride + 1 for n in padded.shape[2:])))
    for i, j, rows, columns in windows(padded.shape, w.shape[2], stride):
        out[:, :, i, j] = (padded[:, None, :, rows, columns] * w).sum(axis=(2, 3, 4)) + b
    return out, (padded, w, stride, pad)


def conv_back(dout, cache, accumulate=True, flip=1):
    padded, w, stride, pad = cache
    dx, dw = np.zeros_like(padded), np.zeros_like(w)
    for i, j, rows, columns in windows(padded.shape, w.shape[2], stride):
        share = np.einsum("nf,fckl->nckl", dout[:, :, i, j], w[:, :, ::flip, ::flip])
        dx[:, :, rows, columns] = share + accumulate * dx[:, :, rows, columns]
        dw += np.einsum("nf,nckl->fckl", dout[:, :, i, j], padded[:, :, rows, columns])
    return dx[:, :, pad:-pad, pad:-pad], dw, dout.sum(axis=(0, 2, 3))


def max_pool(x, size):
    n, c, h, w = x.shape
    blocks = x.reshape(n, c, h // size, size, w // size, size)
    return blocks.max(axis=(3, 5)), (x, size)


def mean_pool(x, size):
    n, c, h, w = x.shape
    return x.reshape(n, c, h // size, size, w // size, size).mean(axis=(3, 5)), size


def spread(dout, size):
    return dout.repeat(size, axis=2).repeat(size, axis=3)


def max_pool_back_mask(dout, cache, key=lambda x: x):
    x, size = cache
    return spread(dout, size) * (key(x) == spread(max_pool(key(x), size)[0], size))


def max_pool_back_argmax(dout, cache):
    x, size = cache
    dx = np.zeros_like(x)
    for n, c in np.ndindex(x.shape[:2]):
        for i, j, rows, columns in windows(x.shape, size, size):
            row, column = divmod(x[n, c, rows, columns].argmax(), size)
            dx[n, c, i * size + row, j * size + column] += dout[n, c, i, j]
    return dx


def lstm(x, h, c, wx, wh, b):
    i, f, o, g = np.split(x @ wx + h @ wh + b, 4, axis=1)
    i, f, o, g = sigmoid(i)[0], sigmoid(f)[0], sigmoid(o)[0], np.tanh(g)
    next_c = f * c + i * g
    return o * np.tanh(next_c), next_c, (x, h, c, wx, wh, i, f, o, g, np.tanh(next_c))


def lstm_back(dnext_h, dnext_c, cache, gate_slope=lambda g: 1 - g**2):
    x, h, c, wx, wh, i, f, o, g, squashed = cache
    dnext_c += dnext_h * o * (1 - squashed**2)
    gates = [dnext_c * g * i * (1 - i), dnext_c * c * f * (1 - f), dnext_h * squashed * o * (1 - o)]
    da = np.hstack([*gates, dnext_c * i * gate_slope(g)])
    return da @ wx.T, da @ wh.T, dnext_c * f, x.T @ da, h.T @ da, da.sum(axis=0)


def lstm_paired(x, h, c, wx, wh, b):
    *state, cache = lstm(x, h, c, wx, wh, b)
    return tuple(state), cache


def scores(rng):
    return [rng.standard_normal((4, 3)), rng.integers(3, size=4)]


dense, square = normal((4, 3), (3, 2), (2,)), normal((3, 3), (3, 3), (3,))
matrix = normal((3, 4))
features = normal((4, 3), (3,), (3,), then=[{"mode": "train", "eps": 1e-5}])
training = normal((3, 4), then=[{"mode": "train", "p": 0.7, "seed": 1}])
images = normal((2, 2, 4, 4), (2, 2, 3, 3), (2,), then=[{"stride": 1, "pad": 1}])
strided = normal((2, 1, 5, 5), (2, 1, 3, 3), (2,), then=[{"stride": 2, "pad": 1}])
planes = normal((2, 1, 4, 4), then=[2])
state = normal((2, 3), (2, 2), (2, 2), (3, 8), (2, 8), (8,))
S = Submission

LAYERS = {
    "affine": {
        "products": S(affine, affine_back, dense),
        "images flattened": S(affine, affine_back, normal((2, 2, 3), (6, 2), (2,))),
        "loops": S(affine, affine_back_loops, dense),
        "db = dout": S(affine, altered(affine_back, 2, lambda db, dout, _: dout), dense, "b"),
        "db is None": S(affine, altered(affine_back, 2, lambda *_: None), dense, "b"),
        "db left out": S(affine, lambda dout, cache: affine_back(dout, cache)[:2], dense, "b"),
        "db by mean": S(affine, altered(affine_back, 2, lambda db, dout, _: dout.mean(axis=0)), dense, "b"),
        "dw transposed": S(affine, altered(affine_back, 1, lambda dw, *_: dw.T), square, "w"),
        "w not transposed": S(affine, altered(affine_back, 0, lambda dx, dout, c: dout @ c[1]), square, "x"),
        "raises": S(affine, altered(affine_back, 0, lambda dx, dout, c: dout @ c[1]), dense, "x w b"),
    },
    "ReLU": {
        "mask": S(relu, lambda dout, x: dout * (x > 0), matrix),
        "1 at 0, in a tuple": S(relu, lambda dout, x: (np.where(x >= 0, dout, 0),), matrix),
        "overwrites dout": S(relu, relu_back_in_place, matrix),
        "masks by dout": S(relu, lambda dout, x: dout * (dout > 0), matrix, "x"),
        "ignores dout": S(relu, lambda dout, x: 1.0 * (x > 0), matrix, "x"),
        "unfinished": S(relu, lambda dout, x: None, matrix, "x"),
        "overwrites x": S(relu_in_place, relu_back_in_place, matrix, refused="changed its input"),
    },
    "sigmoid": {
        "from the output": S(sigmoid, lambda dout, out: dout * out * (1 - out), matrix),
        "from x": S(sigmoid_keeping_x, lambda dout, x: dout * np.exp(-x) / (1 + np.exp(-x)) ** 2, matrix),
        "stable": S(sigmoid_stable, lambda dout, out: dout * (out - out**2), matrix),
        "x for the output": S(sigmoid_keeping_x, lambda dout, x: dout * x * (1 - x), matrix, "x"),
        "applied twice": S(sigmoid, lambda dout, out: dout * sigmoid(out)[0] * sigmoid(-out)[0], matrix, "x"),
    },
    "softmax loss": {
        "shifted": S(softmax_loss, softmax_back, scores),
        "unshifted": S(softmax_loss_unshifted, softmax_back, scores),
        "by logs": S(softmax_loss_by_logs, softmax_back, scores),
        "staged": S(softmax_loss, softmax_back_staged, scores),
        "not averaged": S(softmax_loss, lambda dout, c: softmax_back(dout, c) * len(c[0]), scores, "x"),
        "sign": S(softmax_loss, lambda dout, cache: -softmax_back(dout, cache), scores, "x"),
        "no label term": S(softmax_loss, lambda dout, cache: dout * cache[0] / len(cache[0]), scores, "x"),
    },
    "batch norm": {
        "closed form": S(batch_norm, batch_norm_back, features),
        "staged": S(batch_norm, batch_norm_back_staged, features),
        "constant variance": S(batch_norm, lambda d, c: batch_norm_back_staged(d, c, False), features, "x"),
        "constant statistics": S(
            batch_norm, altered(batch_norm_back, 0, lambda dx, dout, c: dout * c[2] / c[1]), features, "x"
        ),
        "dgamma not normalised": S(
            batch_norm, altered(batch_norm_back, 1, lambda _, d, c: (d * c[0]).sum(axis=0)), features, "gamma"
        ),
    },
    "dropout": {
        "inverted": S(dropout, lambda dout, mask: dout * mask, training),
        "test mode": S(dropout, lambda dout, mask: dout, normal((3, 4), then=[{"mode": "test", "p": 0.7}])),
        "not rescaled": S(dropout, lambda dout, mask: dout * (mask > 0), training, "x"),
        "no mask": S(dropout, lambda dout, mask: dout / 0.7, training, "x"),
        "unseeded": S(
            dropout, np.multiply, normal((3, 4), then=[{"mode": "train", "p": 0.7}]), refused="random numbers"
        ),
    },
    "convolution": {
        "windows": S(conv, conv_back, images),
        "loops, stride 2": S(conv_loops, conv_back, strided),
        "= for +=": S(conv, lambda dout, cache: conv_back(dout, cache, accumulate=False), strided, "x"),
        "kernel flipped": S(conv, lambda dout, cache: conv_back(dout, cache, flip=-1), images, "x"),
        "db of one image": S(
            conv, altered(conv_back, 2, lambda _, d, c: d[0].sum(axis=(1, 2))), strided, "b"
        ),
    },
    "pooling": {
        "max by mask": S(max_pool, max_pool_back_mask, planes),
        "max by argmax": S(max_pool, max_pool_back_argmax, planes),
        "mean": S(mean_pool, lambda dout, size: spread(dout, size) / size**2, planes),
        "max to every entry": S(max_pool, lambda dout, cache: spread(dout, cache[1]), planes, "x"),
        "max by size": S(max_pool, lambda dout, cache: max_pool_back_mask(dout, cache, np.abs), planes, "x"),
        "mean by one side": S(mean_pool, lambda dout, size: spread(dout, size) / size, planes, "x"),
    },
    "LSTM step": {
        "two outputs": S(lstm, lstm_back, state),
        "a pair of outputs": S(lstm_paired, lambda douts, cache: lstm_back(*douts, cache), state),
        "drops dnext_c": S(lstm, lambda dh, dc, cache: lstm_back(dh, 0 * dc, cache), state, "x h c wx wh b"),
        "sigmoid's slope for tanh": S(
            lstm, lambda *args: lstm_back(*args, gate_slope=lambda g: g * (1 - g)), state, "x h wx wh b"
        ),
        "no forget gate in dc": S(lstm, altered(lstm_back, 2, lambda _, dh, dc, cache: dc), state, "c"),
    },
}
SUBMISSIONS = {f"{layer}: {style}": one for layer, styles in LAYERS.items() for style, one in styles.items()}
