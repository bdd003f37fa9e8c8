"""PyTorch's ways to spell what a tensor does. Using one raises, with the line to write in NumPy's way."""

import re
from typing import Any, NoReturn

# The table in docs/migrating.md. `t` and `u` are tensors.
# fmt: off
SPELLINGS = {
    "t.sum(dim=1, keepdim=True)": "t.sum(axis=1, keepdims=True)",
    "t.max(dim=1)": "t.max(axis=1), t.argmax(axis=1)", "t.min(dim=1)": "t.min(axis=1), t.argmin(axis=1)",
    "t.var(dim=1)": "t.var(axis=1, ddof=1)", "t.std(dim=1)": "t.std(axis=1, ddof=1)",
    "t.size(0)": "t.shape[0]", "t.numel()": "t.size", "t.dim()": "t.ndim",
    "t.view(t.size(0), -1)": "t.reshape(t.shape[0], -1)", "t.flatten(1)": "F.flatten(t, 1)",
    "t.view_as(u)": "t.reshape(u.shape)", "t.unsqueeze(1)": "np.expand_dims(t, 1)",
    "t.transpose(-2, -1)": "t.swapaxes(-2, -1)", "t.permute(1, 0)": "t.transpose(1, 0)", "t.t()": "t.T",
    "t.expand(2, 4, 4)": "np.broadcast_to(t, (2, 4, 4))", "t.expand_as(u)": "np.broadcast_to(t, u.shape)",
    "t.chunk(2, dim=1)": "np.split(t, 2, axis=1)", "t.unbind(1)": "tuple(np.moveaxis(t, 1, 0))",
    "t.split(3, dim=1)": "np.split(t, range(3, t.shape[1], 3), axis=1)",
    "t.masked_fill(mask, 9)": "np.where(mask, 9, t)", "t.gather(1, index)": "np.take_along_axis(t, index, 1)",
    "t.sort(1)": "np.sort(t, 1), t.argsort(1)",
    "t.topk(2)": "-np.sort(-t)[..., :2], np.argsort(-t)[..., :2]",
    "t.add(u)": "t + u", "t.sub(u)": "t - u", "t.mul(u)": "t * u", "t.div(u)": "t / u", "t.eq(u)": "t == u",
    "t.matmul(u)": "t @ u", "t.mm(u)": "t @ u", "t.bmm(u)": "t @ u", "t.norm()": "np.linalg.norm(t)",
    "t.abs()": "abs(t)", "t.sqrt()": "np.sqrt(t)", "t.pow(2)": "t**2", "t.clamp(0, 1)": "t.clip(0, 1)",
    "t.square()": "t**2", "t.sin()": "np.sin(t)", "t.cos()": "np.cos(t)",
    "t.softmax(1)": "tb.softmax(t, 1)", "t.log_softmax(1)": "tb.log_softmax(t, 1)",
    "t.float()": "t.astype(np.float32)", "t.double()": "t.astype(np.float64)",
    "t.half()": "t.astype(np.float16)", "t.bool()": "t.astype(bool)",
    "t.long()": "t.astype(np.int64)", "t.int()": "t.astype(np.int32)",
    "t.to(dtype)": "t.astype(dtype)", "t.type(dtype)": "t.astype(dtype)", "t.type_as(u)": "t.astype(u.dtype)",
    "t.to(device)": "t", "t.cpu()": "t", "t.cuda()": "t", "t.device": "'cpu'",
    "t.clone()": "t.copy()", "t.contiguous()": "t", "t.new_zeros(3)": "np.zeros_like(t, shape=3)",
    "t.add_(u)": "t += u", "t.sub_(u)": "t -= u", "t.mul_(u)": "t *= u", "t.div_(u)": "t /= u",
    "t.zero_()": "t[...] = 0", "t.fill_(9)": "t[...] = 9", "t.copy_(u)": "t[...] = u",
    "t.clamp_(0, 1)": "t[...] = t.clip(0, 1)", "t.masked_fill_(mask, 9)": "t[...] = np.where(mask, 9, t)",
    "t.requires_grad_()": "t.requires_grad = True", "t.retain_grad()": "t",
}
# fmt: on
_KEYWORDS = {"dim": "axis", "keepdim": "keepdims", "start_dim": "", "end_dim": "", "unbiased": ""}

# By the attribute's name, what to tell someone who used it.
ADVICE: dict[str, str] = {}
for _theirs, _ours in SPELLINGS.items():
    _name, _line = re.split(r"[.(]", _theirs)[1], f"for PyTorch's `{_theirs}`, write `{_ours}`"
    ADVICE[_name] = f"{ADVICE[_name]}; {_line}" if _name in ADVICE else _line


def without_torch_keywords(method: str, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """The options of a method's call, unless one of them is PyTorch's."""
    for key in options:
        if key in _KEYWORDS:
            named = [f"{_KEYWORDS.get(name) or name}={value!r}" for name, value in options.items()]
            renamed = f"write `t.{method}({', '.join([*map(repr, args[1:]), *named])})`"
            advice = renamed if method == "sum" else ADVICE.get(method, renamed)  # others differ in more
            raise TypeError(f"`{method}` is NumPy's, and has no `{key}=`: {advice}")
    return options


class _Missing:
    """An attribute that is not there, and says why. A `__getattr__` would slow down all the others."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, tensor: object, owner: type | None = None) -> NoReturn:
        message = f"a tensor has NumPy's methods, and no `{self.name}`: {ADVICE[self.name]}"
        raise AttributeError(message, name=self.name)  # given a name, Python adds no guess of its own


class Advising:
    """A base of `Tensor`. What that defines itself, such as `sum`, comes first."""

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in ADVICE or hasattr(self, name)]


for _name in ADVICE:
    setattr(Advising, _name, _Missing(_name))
