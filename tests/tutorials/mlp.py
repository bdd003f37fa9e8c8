"""A classifier, with a training and a test loop."""

import numpy as np
import torch  # ours: import tinygrad_bp as torch
import torch.nn as nn  # ours: import tinygrad_bp.nn as nn
import torch.nn.functional as F  # ours: import tinygrad_bp.nn.functional as F
import torch.optim as optim  # ours: import tinygrad_bp.optim as optim
from harness import loader, log, share_weights
from torch.optim.lr_scheduler import StepLR  # ours: from tinygrad_bp.optim.lr_scheduler import StepLR

rng = np.random.default_rng(0)
images = rng.normal(size=(64, 1, 6, 6)).astype(np.float32)
train_loader = test_loader = loader(images, images[:, 0, 0, :4].argmax(1))


class Net(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.flatten = nn.Flatten()
        self.hidden = nn.ModuleList([nn.Linear(a, b) for a, b in zip(sizes, sizes[1:])])
        self.out = nn.Linear(sizes[-1], 4)
        for layer in self.hidden:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)

    def forward(self, x):
        x = self.flatten(x)
        for layer in self.hidden:
            x = F.relu(layer(x), inplace=True)
        return F.log_softmax(self.out(x), dim=1)


torch.manual_seed(1)
model = share_weights(Net([36, 24, 16]).to("cpu"))
criterion = nn.NLLLoss()
optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scheduler = StepLR(optimizer, step_size=1, gamma=0.7)

for _epoch in range(3):
    model.train()
    for data, target in train_loader:
        optimizer.zero_grad()
        loss = criterion(model(data), target)
        loss.backward()
        optimizer.step()
        log(loss.item())
    scheduler.step()

    model.eval()
    test_loss = correct = 0
    with torch.no_grad():
        for data, target in test_loader:
            output = model(data)
            test_loss += F.nll_loss(output, target, reduction="sum").item()
            correct += (output.argmax(1) == target).sum().item()
    log(test_loss, correct, optimizer.param_groups[0]["lr"])
