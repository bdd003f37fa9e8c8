"""A residual network, whose features are then read by a hook and whose head is fine-tuned."""

import numpy as np
import torch  # ours: import tinygrad_bp as torch
import torch.nn as nn  # ours: import tinygrad_bp.nn as nn
import torch.nn.functional as F  # ours: import tinygrad_bp.nn.functional as F
import torch.optim as optim  # ours: import tinygrad_bp.optim as optim
from harness import loader, log, share_weights

rng = np.random.default_rng(0)
train_loader = loader(rng.normal(size=(48, 3, 8, 8)).astype(np.float32), rng.integers(4, size=48))


class BasicBlock(nn.Module):
    def __init__(self, in_planes, planes, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(in_planes, planes, kernel_size=3, stride=stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(planes, planes, kernel_size=3, padding=1, groups=2, bias=False)
        self.bn2 = nn.BatchNorm2d(planes)
        self.shortcut = nn.Identity()
        if stride != 1 or in_planes != planes:
            self.shortcut = nn.Sequential(
                nn.Conv2d(in_planes, planes, 1, stride, bias=False), nn.BatchNorm2d(planes)
            )

    def forward(self, x):
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        out += self.shortcut(x)
        return self.relu(out)


class ResNet(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 3, 1, 1, bias=False), nn.BatchNorm2d(4), nn.MaxPool2d(3, 1, 1)
        )
        self.layer = nn.Sequential(*[BasicBlock(4, 4), BasicBlock(4, 6, stride=2)])
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(6, num_classes)
        for m in self.modules():
            if isinstance(m, nn.Conv2d):
                nn.init.kaiming_normal_(m.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(m, nn.BatchNorm2d):
                nn.init.constant_(m.weight, 1)

    def forward(self, x):
        x = self.avgpool(self.layer(self.stem(x)))
        return self.fc(torch.flatten(x, 1))  # ours: torch → F


def train(model, optimizer, epochs):
    criterion = nn.CrossEntropyLoss()
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=epochs)
    for _epoch in range(epochs):
        for inputs, targets in train_loader:
            optimizer.zero_grad()
            loss = criterion(model(inputs), targets)
            loss.backward()
            optimizer.step()
            log(loss.item())
        scheduler.step()


model = share_weights(ResNet(4))
train(model, optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4), epochs=3)

features = []
handle = model.avgpool.register_forward_hook(lambda module, args, output: features.append(output.detach()))
with torch.no_grad():
    log(F.softmax(model.eval()(next(iter(train_loader))[0]), dim=1)[0, 0].item(), features[0].mean().item())
handle.remove()

tuned = share_weights(ResNet(7))
tuned.load_state_dict({k: v for k, v in model.state_dict().items() if not k.startswith("fc")}, strict=False)
for name, parameter in tuned.named_parameters():
    parameter.requires_grad = name.startswith("fc")
train(tuned, optim.RMSprop(filter(lambda p: p.requires_grad, tuned.parameters())), epochs=1)
