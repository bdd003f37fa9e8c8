"""One row for each layer and loss, as a function of its input and parameters, in the op table's form."""

from op_table import Case, rows

_REDUCTIONS = ("mean", "sum", "none")

# fmt: off
LAYERS = [
    *rows("IJ KJ K", "F.linear(a, b, c)", "F.linear(a[0], b, c)", "F.linear(np.stack([a, a * a]), b, c)"),
    *rows("IJ J", "F.linear(a, b)"),
    *rows("3J", "F.embedding(np.array([[0, 2], [2, 2]]), a)", "F.embedding(np.argsort(a[:, 0]), a)"),
    *rows("IJ", "F.tanh(a)", "F.relu(a)", "F.sigmoid(a)", "F.leaky_relu(a, 0.1)", "F.silu(a)", "F.softmax(a)",
          "F.log_softmax(a)", "F.flatten(a)", "F.dropout(a, training=False)"),
    *rows("IJ J J", "F.layer_norm(a, a.shape[1], b, c)"),
    *rows("IJ J J:positive", "F.batch_norm(a, b, c)"),
    *rows("I3", "F.layer_norm(a, a.shape)"),
    *rows("3J J J", "F.batch_norm(a, None, None, b, c, training=True)"),
    *rows("2J32", "F.batch_norm(a, None, None, training=True)"),
    *rows("IJ44 KJ23 K", "F.conv2d(a, b, c)", "F.conv2d(a[0], b, c, 2, 1)",
          "F.conv2d(a, b, c, padding='same', dilation=2)"),
    *rows("IJ44", *(f"F.{pool}_pool2d(a, {how})" for pool in ("max", "avg") for how in ("2", "3, 2, 1"))),
    *rows("IJ", "F.gelu(a)", "F.gelu(a, 'tanh')", "F.softplus(a, 2, 3)", "F.relu(a * 2, inplace=True)"),
    *rows("3J", "F.embedding(np.argsort(a[:, 0]), a, padding_idx=1)", "a * F.one_hot(a.argmax(0), 3).T"),
    *rows("IJ4 KJ2 K", "F.conv1d(a, b, c, 2, 1)"),
    *rows("I433 4222 4", "F.conv2d(a, b, c, groups=2)", "F.conv_transpose2d(a, b, c, 2, 0, 1, groups=2)"),
    *rows("IJ23 JK32 K", "F.conv_transpose2d(a, b, c, 2, 1)"),
    *rows("IJ43", "F.adaptive_avg_pool2d(a, 1)", "F.adaptive_avg_pool2d(a, (3, 2))"),
    *rows("I2J I3J I3K", "F.scaled_dot_product_attention(a, b, c, is_causal=True)",
          "F.scaled_dot_product_attention(a, b, c, np.tri(2, 3, -1, bool))"),
]

LOSSES = [
    Case("F.half_sse_loss(a, b)", "IJ IJ"),
    *(Case(f"F.{call}, reduction={reduction!r})", shapes) for reduction in _REDUCTIONS for call, shapes in (
        ("mse_loss(a, b", "IJ IJ"),
        ("cross_entropy(a, np.arange(len(a)) % 3", "I3"),
        ("cross_entropy(a, b", "I3 I3:probability"),
        ("binary_cross_entropy(a, b", "IJ:probability IJ:probability"),
        ("binary_cross_entropy_with_logits(a, b", "IJ IJ:probability"),
    )),
    *rows("I3K", "F.cross_entropy(a, a.argmin(1))", "F.cross_entropy(a[0, :, 0], 1)"),
    *rows("IJ IJ", "F.l1_loss(a, b)"),
    *rows("I3", "F.nll_loss(a, np.arange(len(a)) % 3, [0.5, 1, 3], ignore_index=1)"),
    *rows("I3 3:positive",
          "F.cross_entropy(a, a.argmin(1), b, ignore_index=1, reduction='sum', label_smoothing=0.1)"),
    *rows("I3 I3:probability 3:positive", "F.cross_entropy(a, b, c, label_smoothing=0.1)",
          "F.binary_cross_entropy_with_logits(a, b, c, pos_weight=[0.5, 1, 3])"),
]

# The loss notices the sigmoid before it, and takes another way.
PAIRS = [Case("F.binary_cross_entropy(F.sigmoid(a), b)", "IJ IJ:probability")]
# fmt: on
