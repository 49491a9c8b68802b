"""Random paint and light on sprites."""

import torch
from torch import Tensor
from torch.nn import functional

from posert.render.shading import shade
from posert.render.sprites import RELIEF_RANGE
from posert.train.synth.backgrounds import Backgrounds
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.sprite_bank import SpriteBank

_LIGHTS = 3


def light(bank: SpriteBank, rows: Tensor, backgrounds: Backgrounds) -> Tensor:
    """Return (n, 5, size, size) BGR, relief and alpha, premultiplied. Photographs come as they are."""
    pixels = bank.pixels.index_select(0, rows).float().div_(255)
    if bank.is_photographed:
        return torch.cat([pixels[:, :3], (pixels[:, 3:] - 0.5) * RELIEF_RANGE, torch.ones_like(pixels[:, :1])], 1)
    # Most scans are near their object's colours, and a small network learns far more from such than from the rest.
    return light_layers(pixels, bank.is_plain[rows], backgrounds, BatchRandom(len(rows), rows.device).uniform(0.1, 1))


def light_layers(pixels: Tensor, is_plain: Tensor, backgrounds: Backgrounds, drift: Tensor | float = 1.0) -> Tensor:
    """Light (n, 9, size, size) layers from 0 to 1. Plain ones get any colour, and the others `drift` from their own."""
    albedo, normals, openness, relief, mask = pixels.split([3, 3, 1, 1, 1], 1)
    random, size_px = BatchRandom(len(pixels), pixels.device), pixels.shape[-1]
    normals = normals * 2 - 1
    albedo = albedo / mask.clamp(min=0.05)
    # Scanning blurs print and flattens its contrast.
    usual = (albedo * mask).sum((2, 3), keepdim=True) / (mask.sum((2, 3), keepdim=True) + 1)
    albedo = torch.lerp(usual, albedo, 1 + random.uniform(-1, 1.5).relu() * drift).clamp_(0.004, 1)
    painted = _paint(albedo, normals, relief, is_plain, backgrounds, random)
    albedo = torch.lerp(albedo, painted, torch.where(is_plain[:, None, None, None], 1.0, drift))

    directions = random.normal(1, _LIGHTS * 3).view(-1, _LIGHTS, 3)
    directions[..., 2] -= 0.8
    directions = functional.normalize(directions, dim=2)
    strengths = random.uniform(0, 1, _LIGHTS).view(-1, 1, _LIGHTS) ** 2 * random.uniform(0.1, 1.2)[:, 0]
    ambient = random.uniform(0.12, 0.7)[:, 0]
    exposure = (random.normal(0.24) - 0.15)[:, 0].exp() / (ambient + 0.5 * strengths.sum(2, keepdim=True))
    colours = strengths * exposure * random.normal(0.05, 3 * _LIGHTS).view(-1, 3, _LIGHTS).exp()
    warmth = ((random.normal(0.09)[:, 0] + 0.04) * torch.linspace(-1.2, 0.6, 3, device=random.device)[:, None]).exp()
    albedo, normals = albedo * warmth[..., None], normals.flatten(2)
    colour: Tensor = shade(albedo.flatten(2), normals, ambient * exposure, directions, colours)

    halfway = directions[:, :2].clone()
    halfway[..., 2] -= 1
    glint = (
        (functional.normalize(halfway, dim=2) @ normals - 1).clamp(max=0) * random.uniform(1.5, 4.5).exp()[:, 0]
    ).exp()
    sheen = random.uniform(0, 0.25)[:, 0] * random.happens(0.3)[:, 0] * (1 + normals[:, 2:]) ** 2
    colour = (colour + glint.sum(1, keepdim=True) * (random.uniform(0, 0.8) ** 3)[:, 0] + sheen).view_as(albedo)

    shadow = 1 - random.uniform(0, 0.5) * random.happens(0.35) * (random.field(3, size_px) * 5 - 1).sigmoid()
    colour = colour * (shadow * (1 - (1 - openness) * random.uniform(0, 0.9)))
    return torch.cat([colour.clamp(0, 1.2) * mask, (relief - 0.5) * RELIEF_RANGE * mask, mask], 1)


def _paint(
    albedo: Tensor, normals: Tensor, relief: Tensor, is_plain: Tensor, backgrounds: Backgrounds, random: BatchRandom
) -> Tensor:
    """Vary a mesh's colours as far as scans differ from the real thing. One with none can be any colour."""
    size_px, grey = albedo.shape[-1], albedo.mean(1, keepdim=True)
    albedo = (grey + (albedo - grey) * random.uniform(0.7, 1.35)).clamp(0.004, 1)
    albedo = (albedo.log() * (random.normal(0.17) + random.normal(0.08, 3)).exp() + random.normal(0.05, 3)).exp()
    texture = random.pick(backgrounds(random.count // 4 + 1, size_px))  # cutting one for each would cost the most
    albedo = albedo * (1 + (texture.mean(1, keepdim=True) - 0.45) * random.uniform(0, 0.8) ** 2)
    if is_plain.is_cpu and not is_plain.any():  # a GPU would have to stop to answer
        return albedo
    base = torch.lerp(random.uniform(0.05, 0.95), random.uniform(0, 1, 3), random.uniform(0, 1))
    # Bands that follow the geometry stand in for parts made of different stuff.
    bands = (normals * random.normal(1.5, 3)).sum(1, keepdim=True) + relief * random.normal(25) + random.uniform(0, 6)
    base = torch.lerp(base, random.uniform(0, 0.8, 3), (bands.sin() * 6 - 3).sigmoid() * random.happens(0.5))
    return torch.where(is_plain[:, None, None, None], torch.lerp(base, texture, random.uniform(0, 0.9) ** 3), albedo)
