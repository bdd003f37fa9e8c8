"""A small GPT, with one block of hand-written attention and one of the built-in kind."""

import numpy as np
import torch  # ours: import tinygrad_bp as torch
import torch.nn as nn  # ours: import tinygrad_bp.nn as nn
import torch.nn.functional as F  # ours: import tinygrad_bp.nn.functional as F
import torch.optim as optim  # ours: import tinygrad_bp.optim as optim
from harness import loader, log, share_weights

text = np.random.default_rng(0).integers(12, size=(64, 7))
train_loader = loader(text[:, :-1], text[:, 1:])
future = torch.triu(torch.ones(6, 6), diagonal=1).bool()  # ours: future = np.triu(np.ones((6, 6), bool), 1)


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)
        self.register_buffer("mask", future)

    def forward(self, x):
        B, T, C = x.shape
        parts = self.qkv(x).chunk(3, dim=2)  # ours: parts = np.split(self.qkv(x), 3, axis=2)
        parts = [p.view(B, T, self.heads, -1) for p in parts]  # ours: view → reshape
        q, k, v = [p.transpose(1, 2) for p in parts]  # ours: transpose → swapaxes
        scores = q @ k.transpose(-2, -1) * k.shape[-1] ** -0.5  # ours: transpose → swapaxes
        scores = scores.masked_fill(self.mask, -np.inf)  # ours: scores = np.where(self.mask, -np.inf, scores)
        y = F.softmax(scores, dim=-1) @ v
        return self.proj(y.transpose(1, 2).reshape(B, T, C))  # ours: transpose → swapaxes


class GPT(nn.Module):
    def __init__(self, vocabulary, width):
        super().__init__()
        self.embeddings = nn.ModuleDict(
            {"token": nn.Embedding(vocabulary, width), "place": nn.Embedding(6, width)}
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(4))
        self.first = Attention(width, 2)
        self.second = nn.MultiheadAttention(width, 2, dropout=0.0, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.apply(self._init_weights)

    def _init_weights(self, module):
        if isinstance(module, nn.Linear | nn.Embedding):
            torch.nn.init.normal_(module.weight, mean=0.0, std=0.2)

    def forward(self, tokens, targets):
        places = torch.arange(tokens.shape[1])  # ours: torch → np
        x = self.embeddings.token(tokens) + self.embeddings["place"](places)
        x = x + self.first(self.norms[0](x))
        h = self.norms[1](x)
        x = x + self.second(h, h, h, attn_mask=future, need_weights=False)[0]
        x = x + self.mlp(self.norms[2](x))
        logits = self.head(self.norms[3](x)).view(-1, 12)  # ours: view → reshape
        return F.cross_entropy(logits, targets.flatten(), label_smoothing=0.1)


model = share_weights(GPT(12, 8))
decayed = [p for p in model.parameters() if p.ndim >= 2]
others = [p for p in model.parameters() if p.ndim < 2]
groups = [{"params": decayed, "weight_decay": 0.1}, {"params": others, "weight_decay": 0.0}]
optimizer = optim.AdamW(groups, lr=0.01, betas=(0.9, 0.95))

for step, (x, y) in enumerate([*train_loader] * 3):
    for group in optimizer.param_groups:
        group["lr"] = 0.01 * min(1, (step + 1) / 5)
    loss = model(x, y)
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    log(loss.item())
