"""The `tinygrad-bp` command, as a user runs it."""

import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from threadpoolctl import threadpool_info, threadpool_limits

import tinygrad_bp as tb
from tinygrad_bp import cli
from tinygrad_bp.cli import recipes

COMMAND = [sys.executable, "-m", "tinygrad_bp"]
TRAIN = import_module("tinygrad_bp.cli.train")  # `cli.train` is the function
SMALL = "train --hidden 8"
# From `tinygrad-bp train --hidden 8 --lr 0.02 --epochs 2 --save FILE` in release 0.1. Never regenerate it.
RELEASED_CHECKPOINT = Path(__file__).with_name("data") / "train-0.1.safetensors"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(tb.__file__).parents[1]), prepend=os.pathsep)


@pytest.fixture(autouse=True, scope="module")
def equal_code_is_compiled_once():
    """Most runs here train the same few networks."""
    with pytest.MonkeyPatch.context() as patch:
        if find_spec("llvmlite"):
            linking = import_module("tinygrad_bp.compiler.native.linking")
            patch.setattr(linking, "Engine", cache(linking.Engine))
        yield


@pytest.fixture
def run(capsys):
    """Run a command line, and return its output if it should succeed or its error if it should fail."""

    def run(line, fails=False):
        try:
            status = cli.main(shlex.split(line))
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        return err if fails else out

    return run


def accuracy_in(output):
    (accuracy,) = re.findall(r"^test accuracy: (\d\.\d{4})$", output, re.MULTILINE)
    return float(accuracy)


def content(path):
    return Path(path).read_bytes()


def write_mnist(path, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(256, size=(30, 28, 28), dtype=np.uint8), np.arange(30) % 10
    np.savez(path, x_train=x, y_train=y, x_test=x[:10], y_test=y[:10])


# demo


def test_the_demo_matches_the_reference_learns_and_keeps_the_users_files(run):
    pytest.importorskip("pygraphviz")
    Path("tinygrad-bp-demo").mkdir()
    Path("tinygrad-bp-demo/graph.svg").write_text("mine")
    output = run("demo")
    reference = [
        "0.0208146759",
        "-0.0215994581",
        "0.0219445852",
        "-0.0178651703",
        "0.1069544054",
        "-0.0969832699",
    ]
    rows = [line.split() for line in output.splitlines() if line.startswith("δ")]
    assert [(row[0], *row[-3:-1]) for row in rows] == [(f"δ{j}", d, d) for j, d in zip("₄₅₆₇₈₉", reference)]
    assert accuracy_in(output) >= 0.96
    for name in ["graph.svg", "backward.html", "network.svg"]:
        assert str(Path("tinygrad-bp-demo-2", name).absolute()) in output
        assert b"<svg" in content(f"tinygrad-bp-demo-2/{name}")
    assert content("tinygrad-bp-demo/graph.svg") == b"mine"


def test_the_demo_succeeds_without_a_renderer(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    output = run("demo")
    assert "pygraphviz" in output and accuracy_in(output) >= 0.96
    assert sorted(os.listdir("tinygrad-bp-demo")) == [
        "backward.dot",
        "graph.dot",
        "network.dot",
        "worksheet.html",
    ]


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_the_demo_succeeds_in_a_read_only_folder_and_without_greek_letters(monkeypatch, encoding):
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=PermissionError("read-only")))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding=encoding))
    assert cli.main(["demo"]) == 0
    output = sys.stdout.buffer.getvalue().decode(encoding).replace("\r", "")
    assert "cannot save the pictures: read-only" in output and accuracy_in(output) >= 0.96
    assert "delta4 = a4(1 - a4)(w84delta8 + w94delta9)" in output and not set("?\\") & set(output)
    assert len({len(line) for line in output.splitlines()[2:9]}) == 1  # the table's columns line up


# train


def test_no_command_prints_the_help(run):
    assert re.search(r"(?s)demo.*train", run(""))


def test_train_learns_the_digits_by_default(run):
    assert accuracy_in(run("train")) >= 0.96
    assert os.listdir() == []


def test_the_textbook_recipe_takes_the_hand_derived_step(run):
    """With the whole set as one batch, an epoch is one step of derivation B."""
    run("train --recipe textbook --batch-size 2000 --epochs 1 --save one")
    run("train --resume one --epochs 2 --save two")
    before, after = ([tb.load(path)[f"model.{n}.{kind}"] for kind in ["weight", "bias"] for n in [0, 2, 4, 6]]
                     for path in ["one", "two"])  # fmt: skip
    x, y = tb.datasets.digits()[0]
    step = tb.testing.oracles.per_layer(x, np.eye(10)[y], before[:4], before[4:], lr=0.005)
    assert [weight.shape for weight in after[:4]] == [(100, 64), (100, 100), (100, 100), (10, 100)]
    for found, expected in zip(after, step.new_weights + step.new_biases, strict=True):
        assert_allclose(found, expected, atol=1e-5)


def test_each_override_changes_a_run_that_otherwise_repeats(run):
    def first_epoch(option=""):
        return run(f"{SMALL} --epochs 1 {option}").splitlines()[1]

    plain = first_epoch()
    for name in "seed 1", "lr 0.01", "batch-size 50", "init normal", "hidden 9", "decay-epochs 1":
        assert first_epoch(f"--{name}") != plain, name
    assert first_epoch() == plain


def test_hidden_sizes_take_spaces_or_commas(run):
    assert run("train --epochs 1 --hidden 5 6 7") == run("train --epochs 1 --hidden 5,6, 7")


def test_one_thread_is_used_unless_an_option_or_the_checkpoint_says_otherwise(run, monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    if not threads() or os.cpu_count() < 2:
        pytest.skip("this BLAS has no threads to limit")
    seen = []
    monkeypatch.setattr(recipes, "fit", lambda *args, **kw: seen.append(threads()) or tb.fit(*args, **kw))
    with threadpool_limits(2):
        for options in ["", "--threads 2 --save a", "--resume a", "--resume a --threads 1"]:
            run(f"{SMALL} --epochs 1 {options}")
        assert [*seen, threads()] == [{1}, {2}, {2}, {1}, {2}]


@pytest.mark.parametrize(("pools", "says_so"), [([], True), ([{"user_api": "blas"}], False)])
def test_threads_that_cannot_be_set_are_not_claimed(run, monkeypatch, pools, says_so):
    monkeypatch.setattr(TRAIN, "threadpool_info", lambda: pools)
    assert ("--threads has no effect" in run(f"{SMALL} --epochs 1 --threads 2")) == says_so


def test_a_table_as_data_is_told_what_the_command_reads(run):
    Path("x.csv").write_text("a,b\n1,2\n")
    error = run("train --data x.csv", fails=True)
    assert "must be MNIST's images" in error and "damaged" not in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--epochs 0", "--epochs: must be a whole number of at least 1"),
        ("--batch-size 1.5", "--batch-size"),
        ("--hidden 8,x", "--hidden"),
        ("--hidden 9999999999999", "allocate"),
        ("--seed -1", "--seed"),
        ("--lr nan", "--lr: must be a number above 0"),
        ("--lr 1e30", "learning rate"),
        ("--recipe other", "invalid choice"),
        ("--epochs 5 --decay-epochs 2", "learning rate of 0"),
        ("--data nowhere", "nowhere does not exist"),
        ("--data .", "lacks train-images"),
        ("--resume nowhere", "No such file"),
        ("--save nowhere/file", "folder that exists"),
        ("--save ~nobody-here/x", "folder that exists"),
        ("--resume ~nobody-here/x", "No such file"),
        ("--data ~nobody-here/x", "does not exist"),
        ("--save .", "must be a file"),
    ],
)
def test_a_bad_option_gets_a_message(run, options, message):
    assert message in run(f"train {options}", fails=True).splitlines()[-1]


# --save and --resume


@pytest.mark.parametrize("options", ["--hidden 8 --seed 3 --lr 0.01", "--recipe textbook --hidden 8 8"])
def test_two_and_two_epochs_equal_four_bit_for_bit(run, options):
    whole = run(f"train {options} --epochs 4 --save whole")
    run(f"train {options} --epochs 2 --save half")
    for repeated in "", options:
        shutil.copy("half", "parts")
        resumed = run(f"train {repeated} --epochs 4 --resume parts --save parts")
        assert content("parts") == content("whole")
        assert resumed.splitlines()[2:] == whole.splitlines()[3:]


def test_going_past_the_decay_stretches_it_and_says_so_unless_it_was_planned(run):
    run(f"{SMALL} --save ten")
    assert "now spans 12 epochs and not 10" in run("train --resume ten --epochs 12 --save stretched")
    assert tb.load("stretched")["history.loss"][-1] < tb.load("ten")["history.loss"][-1]

    run(f"{SMALL} --decay-epochs 12 --save planned")
    assert "now spans" not in run("train --resume planned --epochs 12 --save planned")
    run(f"{SMALL} --epochs 12 --save whole")
    assert content("planned") == content("whole")


def test_resuming_a_finished_run_reports_it_and_resume_alone_never_writes(run):
    first = run(f"{SMALL} --epochs 2 --save a")
    assert accuracy_in(run("train --resume a --save b")) == accuracy_in(first)
    run("train --resume a --epochs 3")
    assert content("a") == content("b")


def test_an_option_that_conflicts_with_the_checkpoint_is_refused(run):
    run(f"{SMALL} --epochs 2 --save a")
    before = content("a")
    for option in "--lr 0.5", "--hidden 9", "--recipe textbook", "--seed 1", "--epochs 1":
        assert option.split()[0] in run(f"train --resume a --save a {option}", fails=True)
        assert content("a") == before


def test_resuming_finds_its_data_follows_a_move_and_refuses_other_data(run, monkeypatch):
    write_mnist("mnist.npz"), write_mnist("other.npz", seed=1)
    run(f"{SMALL} --data mnist.npz --epochs 1 --save a")
    os.mkdir("elsewhere"), monkeypatch.chdir("elsewhere")
    expected = run("train --resume ../a --epochs 2").splitlines()[1:]
    os.rename("../mnist.npz", "moved.npz")
    assert run("train --resume ../a --epochs 2 --data moved.npz").splitlines()[1:] == expected
    assert "other data" in run("train --resume ../a --data ../other.npz", fails=True)


def test_a_checkpoint_is_replaced_only_by_its_own_continuation(run):
    run(f"{SMALL} --epochs 2 --save a"), run(f"{SMALL} --epochs 1 --save b")
    before = content("a")
    assert "--resume" in run(f"{SMALL} --epochs 1 --save a", fails=True)
    assert "it exists" in run("train --resume b --save a", fails=True)
    assert content("a") == before


def test_other_files_are_neither_resumed_nor_overwritten(run):
    tb.save(tb.nn.Linear(2, 2).state_dict(), "weights")
    Path("notes").write_text("mine")
    Path("cut").write_bytes(content(RELEASED_CHECKPOINT)[:-10])
    for name, message in [
        ("weights", "not a checkpoint"),
        ("notes", "not a safetensors"),
        ("cut", "truncated"),
    ]:
        before = content(name)
        assert message in run(f"train --resume {name}", fails=True)
        assert "it exists" in run(f"train --save {name}", fails=True)
        assert content(name) == before


def test_a_checkpoint_from_the_first_release_resumes(run):
    run(f"train --resume {shlex.quote(str(RELEASED_CHECKPOINT))} --epochs 4 --save resumed")
    old, resumed = tb.load(RELEASED_CHECKPOINT), tb.load("resumed")
    assert_equal(resumed["history.loss"][:2], old["history.loss"])
    # The steps of an unbroken run of that release, weighted by rows. Rounding differs between machines.
    assert_allclose(resumed["history.loss"][2:], [1.244675, 0.909334], rtol=1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_prints_the_command_that_continues(monkeypatch):
    monkeypatch.setenv("PATH", "")  # as under run.py, there is no `tinygrad-bp` to type
    process = subprocess.Popen(
        [*COMMAND, *shlex.split(f"{SMALL} --epochs 9999 --save 'my run'")],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    )
    next(line for line in process.stdout if line.startswith("epoch 1/"))
    process.send_signal(signal.SIGINT)
    _, error = process.communicate()
    assert process.returncode == 130
    (command,) = re.fullmatch(r"\ninterrupted; continue with: (.*)\n", error).groups()
    assert shlex.split(command) == [
        *COMMAND,
        *shlex.split("train --resume 'my run' --save 'my run' --epochs 9999"),
    ]
    assert len(tb.load("my run")["history.loss"]) >= 1


@pytest.mark.parametrize(
    ("platform", "name", "quoted"),
    [
        ("linux", "my run", "'my run'"),
        ("win32", "my run", '"my run"'),
        ("win32", "a&b", '"a&b"'),
        ("win32", "é.x", "é.x"),
    ],
)
def test_the_command_that_continues_is_quoted_for_the_platforms_shell(
    run, monkeypatch, platform, name, quoted
):
    monkeypatch.setattr(TRAIN, "sys", Mock(wraps=sys, platform=platform))
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(tb.optim, "cosine_decay", interrupting(tb.optim.cosine_decay, at_step=15))
    error = run(f"{SMALL} --epochs 2 --save '{name}'", fails=True)
    assert error.endswith(f"continue with: tinygrad-bp train --resume {quoted} --save {quoted} --epochs 2\n")


def test_resume_alone_finishes_an_interrupted_run_exactly(run, monkeypatch):
    run(f"{SMALL} --epochs 4 --save whole")
    with monkeypatch.context() as patch:
        patch.setattr(tb.optim, "cosine_decay", interrupting(tb.optim.cosine_decay, at_step=30))
        assert "interrupted" in run(f"{SMALL} --epochs 4 --save parts", fails=True)
    assert "resuming after epoch 2" in run("train --resume parts --save parts")
    assert content("parts") == content("whole")


def interrupting(decay, at_step):
    return lambda lr, steps: Mock(side_effect=[*map(decay(lr, steps), range(at_step)), KeyboardInterrupt])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes")
def test_a_closed_pipe_ends_the_run_quietly():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "train", "--epochs", "1000"], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.parametrize("recipe", ["modern", "textbook --lr 0.05"])
def test_the_saved_model_scores_what_the_command_printed(run, recipe):
    output = run(f"{SMALL} --epochs 3 --recipe {recipe} --save run")
    random_state = tb.get_rng_state()
    model, (x, y) = tb.load_model("run"), tb.datasets.digits()[1]
    assert round(np.mean(model(x).argmax(axis=1) == y), 4) == accuracy_in(output)
    assert_equal(tb.get_rng_state(), random_state)
    with pytest.raises(ValueError, match="tb.load_model"):
        model.load_state_dict(tb.load("run"), strict=False)


def test_only_a_run_of_the_command_is_loaded_as_a_model():
    model, (x, y) = tb.load_model(RELEASED_CHECKPOINT), tb.datasets.digits()[1]
    assert np.mean(model(x).argmax(axis=1) == y) == tb.load(RELEASED_CHECKPOINT)["history.accuracy"][-1]
    tb.save(model.state_dict(), "weights")
    with pytest.raises(ValueError, match="not a checkpoint"):
        tb.load_model("weights")
