"""A language model, trained by truncated backpropagation through time."""

import numpy as np
import torch  # ours: import tinygrad_bp as torch
import torch.nn as nn  # ours: import tinygrad_bp.nn as nn
import torch.optim as optim  # ours: import tinygrad_bp.optim as optim
from harness import loader, log, share_weights

text = np.random.default_rng(0).integers(12, size=(64, 7))
train_loader = loader(text[:, :-1], text[:, 1:])


class LanguageModel(nn.Module):
    def __init__(self, vocabulary, width, layers):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width, padding_idx=0)
        self.lstm = nn.LSTM(width, width, num_layers=layers, batch_first=True)
        self.decoder = nn.Linear(width, vocabulary)
        self.decoder.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        for name, parameter in self.lstm.named_parameters():
            if "weight_hh" in name:
                nn.init.orthogonal_(parameter)
            elif "bias" in name:
                parameter.data.fill_(0)

    def forward(self, tokens, hidden=None):
        output, hidden = self.lstm(self.embedding(tokens), hidden)
        return self.decoder(output), hidden


model = share_weights(LanguageModel(12, 8, 2))
criterion = nn.CrossEntropyLoss(ignore_index=0)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.95**epoch)

for _epoch in range(3):
    hidden = None
    for inputs, targets in train_loader:
        model.zero_grad()
        logits, hidden = model(inputs, hidden)
        hidden = tuple(state.detach() for state in hidden)
        loss = criterion(logits.reshape(-1, 12), targets.reshape(-1))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        optimizer.step()
        log(loss.item())
    scheduler.step()
