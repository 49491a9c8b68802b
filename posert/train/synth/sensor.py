"""What a real camera does to a picture."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from posert.train.synth import warps
from posert.train.synth.batch_random import BatchRandom


def photograph(images: Tensor, strength: float = 1.0, blur_px: float = 1.1, *, is_grey: Tensor | None = None) -> Tensor:
    """Expose, blur, sharpen and compress (n, 3, size, size) pictures from 0 to 1, and return them from 0 to 255.

    `is_grey` (n, 1, 1, 1) marks those that a monochrome camera takes, each with its own sensitivity to the colours.
    """
    random, size_px = BatchRandom(len(images), images.device), images.shape[-1]
    if is_grey is not None:
        sensitivity = (random.normal(0.4, 3) + images.new_tensor([-0.7, 0.5, 0])[:, None, None]).softmax(1)
        images = torch.where(is_grey, (images * sensitivity).sum(1, keepdim=True), images)
    gain = random.normal(0.2 * strength) + random.normal(0.04 * strength, 3)
    images = images * (gain + random.field(2, size_px) * 0.1 * strength).exp()
    haze = random.uniform(0, 0.4) ** 2 * strength * random.happens(0.5)
    images = images + haze * (0.6 - images)
    noise = random.normal(1, 1, size_px)
    images = _blur(images + noise * (random.uniform(0, 0.33) ** 3 * strength), blur_px * strength, random)
    soft = _convolve(images, torch.full((len(images), 1, 3, 3), 1 / 9, device=images.device))
    grey, soft_grey = images.mean(1, keepdim=True), soft.mean(1, keepdim=True)
    grey = grey + (grey - soft_grey) * (random.uniform(0, 1.0) * random.happens(0.3 * strength))
    grey = torch.where(random.happens(0.4 * strength), _compress(grey, random.uniform(0.01, 0.1)), grey)
    tint = torch.where(random.happens(0.6 * strength), soft - soft_grey, images - images.mean(1, keepdim=True))
    tint = tint + random.field(size_px // 3, size_px, 3) * (random.uniform(0, 0.27) ** 3 * strength)
    saturation = random.normal(0.14 * strength).exp() * (1 if is_grey is None else ~is_grey)
    images = grey + tint * saturation + noise.mT * (random.uniform(0, 0.27) ** 3 * strength)
    return (images.clamp(0.002, 1).log() * random.normal(0.15 * strength).exp()).exp() * 255


def _blur(images: Tensor, most_px: float, random: BatchRandom) -> Tensor:
    """Apply each picture's own Gaussian, some of them drawn out as by motion."""
    widths = 0.25 + random.uniform(0, 1) ** 3 * most_px + random.uniform(0, most_px, 2) * random.happens(0.1)
    linear = warps.turn_matrices(random.uniform(0, torch.pi).flatten()) * 2.5 / widths.view(-1, 1, 2)
    kernels = warps.sampling_grid(linear, torch.zeros_like(linear[:, 0]), 5).square().sum(-1).mul(-0.5)
    return _convolve(images, kernels.flatten(1).softmax(1).view(-1, 1, 5, 5))


def _convolve(images: Tensor, kernels: Tensor) -> Tensor:
    padded = functional.pad(images, (kernels.shape[-1] // 2,) * 4, mode="replicate").transpose(0, 1)
    return functional.conv2d(padded, kernels, groups=len(images)).transpose(0, 1)


@cache
def _block_cosines(size_px: int, device: torch.device) -> tuple[Tensor, Tensor]:
    index = torch.arange(8.0, device=device)
    block = functional.normalize((torch.outer(index, index + 0.5) * (torch.pi / 8)).cos(), dim=1)
    frequency = index.repeat(size_px // 8)
    return torch.block_diag(*[block] * (size_px // 8)), 1 + (frequency[:, None] + frequency) / 4


def _compress(grey: Tensor, step: Tensor) -> Tensor:
    """Round the cosine transform of each 8 x 8 block, as JPEG does."""
    basis, coarseness = _block_cosines(grey.shape[-1], grey.device)
    step = step * coarseness
    return basis.T @ ((basis @ grey @ basis.T / step).round() * step) @ basis


def measure_depth(relief: Tensor) -> Tensor:
    """Give (n, 1, size, size) depth, in crop sides, a sensor's noise and holes, coded as `with_depth` does."""
    random, size_px = BatchRandom(len(relief), relief.device), relief.shape[-1]
    middle = slice(size_px * 3 // 8, size_px * 5 // 8)
    relief = relief - relief[..., middle, middle].flatten(1).median(1).values[:, None, None, None]
    noisy = relief + random.field(size_px // 3, size_px) * random.uniform(0, 0.03)
    holes = (random.field(8, size_px) > random.uniform(0.8, 3)) | (relief > random.uniform(0.3, 4))
    return (128 + 127 * noisy).clamp(1, 255) * ~holes
