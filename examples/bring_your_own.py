"""Train an encoder with no help from posert's training code, and save it for pose-export.

python examples/bring_your_own.py LABELS_CSV encoder.pt2
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from posert.data.labels import read_labels
from posert.geometry.rotations import to_matrix
from posert.onboarding.codebook_crops import photographed_crops

# A network must be trained on the crops that it will be given: square, along the ray, 1.3 times the box.
crops, turns = map(np.concatenate, zip(*photographed_crops(read_labels(Path(sys.argv[1])), 32), strict=True))
images = (torch.tensor(crops[..., ::-1].copy()).permute(0, 3, 1, 2).contiguous() / 255 - 0.5) / 0.25
wanted = torch.tensor(to_matrix(turns)).float().flatten(1)

torch.manual_seed(0)
encoder = nn.Sequential(
    *(nn.Conv2d(3, 32, 4, 2, 1), nn.BatchNorm2d(32), nn.ReLU()),
    *(nn.Conv2d(32, 64, 4, 4), nn.BatchNorm2d(64), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(1024, 9)),
)
optimiser = torch.optim.Adam(encoder.parameters(), 2e-3)
for _ in range(300):
    rows = torch.randint(len(images), (32,))
    optimiser.zero_grad()
    nn.functional.mse_loss(encoder(images[rows]), wanted[rows]).backward()
    optimiser.step()

torch.export.save(torch.export.export(encoder.eval(), (images[:1].clone(),)), sys.argv[2])
