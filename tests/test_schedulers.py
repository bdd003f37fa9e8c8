"""Parameter groups and schedulers follow PyTorch's, eagerly, under jit and after resuming."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_torch_parity import torch

import tinygrad_bp as tb

SCHEDULERS = {
    "step": lambda s, opt: [s.StepLR(opt, step_size=3, gamma=0.5)],
    "cosine, past its end": lambda s, opt: [s.CosineAnnealingLR(opt, T_max=4, eta_min=0.001)],
    "lambda": lambda s, opt: [s.LambdaLR(opt, [lambda epoch: 0.9**epoch, lambda epoch: 1 / (2 + epoch)])],
    "chained": lambda s, opt: [s.StepLR(opt, 2), s.CosineAnnealingLR(opt, 20)],
}


class Run:
    def __init__(self, library, name, optimizer="Adam"):
        leaf = torch.tensor if library is torch else tb.Tensor
        self.a, self.b = (leaf(np.array(value), requires_grad=True) for value in ([1.0, -2.0], 3.0))
        groups = [{"params": [self.a], "weight_decay": 0.1}, {"params": [self.b], "lr": 0.02}]
        groups[1] |= {"betas": (0.5, 0.9)} if "Adam" in optimizer else {"momentum": 0.5}
        self.opt = getattr(library.optim, optimizer)(groups, lr=0.1)
        self.schedulers = SCHEDULERS[name](library.optim.lr_scheduler, self.opt)

    def descend(self):
        self.opt.zero_grad()
        ((self.a * self.b) ** 2).sum().backward()
        self.opt.step()

    def schedule(self):
        for scheduler in self.schedulers:
            scheduler.step()

    def step(self):
        self.descend()
        self.schedule()

    def figures(self):
        return [*self.a.tolist(), self.b.item(), *self.schedulers[-1].get_last_lr()]


def assert_follows_pytorch(ours, step, theirs, steps=10):
    for _ in range(steps):
        step(), theirs.step()
        assert_allclose(ours.figures(), theirs.figures(), rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW", "RMSprop"])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_ten_steps(name, optimizer):
    ours = Run(tb, name, optimizer)
    assert_follows_pytorch(ours, ours.step, Run(torch, name, optimizer))


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_jitted_step_is_traced_once(name, is_inside):
    ours = Run(tb, name)
    jitted = tb.jit(ours.step if is_inside else ours.descend)
    assert_follows_pytorch(ours, lambda: (jitted(), is_inside or ours.schedule()), Run(torch, name))
    assert tb.jit_report(jitted).traces == 1


def test_a_jitted_step_follows_other_settings_too():
    ours, theirs = Run(tb, "step", "SGD"), Run(torch, "step", "SGD")
    step = tb.jit(ours.step, backend="numpy")
    for decay in 0.1, 0.3:
        for run in ours, theirs:
            run.opt.param_groups[1]["weight_decay"] = run.schedulers[0].gamma = decay
        assert_follows_pytorch(ours, step, theirs, steps=3)


@pytest.mark.parametrize("name", SCHEDULERS)
def test_resuming(name, tmp_path):
    first, second, theirs = Run(tb, name), Run(tb, name), Run(torch, name)
    assert_follows_pytorch(first, first.step, theirs, steps=5)
    second.a.data, second.b.data = first.a.data, first.b.data
    for old, new in zip([first.opt, *first.schedulers], [second.opt, *second.schedulers]):
        tb.save(old.state_dict(), tmp_path / "state")
        new.load_state_dict(tb.load(tmp_path / "state"))
    assert_follows_pytorch(second, second.step, theirs, steps=5)


def test_a_traced_epoch_does_not_overflow():
    opt = tb.optim.SGD([tb.Tensor(0.0, requires_grad=True)], lr=1)
    step = tb.jit(tb.optim.lr_scheduler.LambdaLR(opt, lambda epoch: 1 / 2 ** (40 * epoch)).step)
    step(), step()
    assert opt.lr == 2.0**-80
