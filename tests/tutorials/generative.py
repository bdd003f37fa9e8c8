"""A variational autoencoder, and then a DCGAN."""

import numpy as np
import torch  # ours: import tinygrad_bp as torch
import torch.nn as nn  # ours: import tinygrad_bp.nn as nn
import torch.nn.functional as F  # ours: import tinygrad_bp.nn.functional as F
import torch.optim as optim  # ours: import tinygrad_bp.optim as optim
from harness import batch_of, loader, log, share_weights

rng = np.random.default_rng(0)
train_loader = loader(rng.random((64, 1, 8, 8), np.float32))


def noise(*shape):
    return batch_of(rng.standard_normal(shape, np.float32))


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Softplus())
        self.mean, self.log_variance = nn.Linear(16, 3), nn.Linear(16, 3)
        self.decoder = nn.Sequential(nn.Linear(3, 64), nn.Unflatten(1, (1, 8, 8)), nn.Sigmoid())

    def forward(self, x):
        h = self.encoder(x)
        mu, logvar = self.mean(h), self.log_variance(h)
        z = mu + torch.exp(0.5 * logvar) * noise(*mu.shape)  # ours: torch → np
        divergence = -0.5 * torch.sum(1 + logvar - mu**2 - logvar.exp())  # ours: torch → np
        return self.decoder(z), divergence


vae = share_weights(VAE())
optimizer = optim.Adam(vae.parameters(), lr=1e-2)
for (x,) in train_loader:
    optimizer.zero_grad()
    reconstruction, divergence = vae(x)
    loss = F.binary_cross_entropy(reconstruction, x, reduction="sum") + divergence
    loss.backward()
    optimizer.step()
    log(loss.item())


def weights_init(m):
    name = m.__class__.__name__
    if name.find("Conv") != -1:
        nn.init.normal_(m.weight.data, 0.0, 0.02)
    elif name.find("BatchNorm") != -1:
        nn.init.normal_(m.weight.data, 1.0, 0.02)
        nn.init.constant_(m.bias.data, 0)


generator = nn.Sequential(
    nn.ConvTranspose2d(5, 6, 4, 1, 0, bias=False),
    nn.BatchNorm2d(6),
    nn.ReLU(True),
    nn.ConvTranspose2d(6, 1, 4, 2, 1, bias=False),
    nn.Tanh(),
)
discriminator = nn.Sequential(
    nn.Conv2d(1, 6, 4, 2, 1, bias=False),
    nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(6, 1, 4, 1, 0, bias=False),
    nn.Sigmoid(),
    nn.Flatten(0),
)
share_weights(generator.apply(weights_init))
share_weights(discriminator.apply(weights_init))
criterion = nn.BCELoss()
optimizer_d = optim.Adam(discriminator.parameters(), lr=0.002, betas=(0.5, 0.999))
optimizer_g = optim.Adam(generator.parameters(), lr=0.002, betas=(0.5, 0.999))

for (real,) in [*train_loader] * 2:
    ones = torch.ones(len(real))  # ours: ones = np.ones(len(real), np.float32)
    discriminator.zero_grad()
    loss_real = criterion(discriminator(real), ones)
    loss_real.backward()
    fake = generator(noise(len(real), 5, 1, 1))
    loss_fake = criterion(discriminator(fake.detach()), 1 - ones)
    loss_fake.backward()
    optimizer_d.step()

    generator.zero_grad()
    output = discriminator(fake)
    loss_g = criterion(output, ones)
    loss_g.backward()
    optimizer_g.step()
    log((loss_real + loss_fake).item(), loss_g.item(), output.mean().item())
