"""The feature pyramid (Lin et al., 2017)."""

import torch.nn.functional as F
from torch import Tensor, nn

from rdet2_training.config import PyramidConfig


def convolution(inputs: int, kernel: int, config: PyramidConfig) -> list[nn.Module]:
    """A linear layer to `config.channels`, in the form that the config asks for."""
    layers: list[nn.Module] = []
    if config.separable and kernel > 1:
        layers.append(nn.Conv2d(inputs, inputs, kernel, padding=kernel // 2, groups=inputs, bias=False))
        kernel = 1
    layers.append(nn.Conv2d(inputs, config.channels, kernel, padding=kernel // 2, bias=not config.batch_norm))
    return [*layers, nn.BatchNorm2d(config.channels)] if config.batch_norm else layers


class Pyramid(nn.Module):
    """Backbone maps, finest first → maps of one width, each informed by the coarser ones."""

    def __init__(self, inputs: list[int], strides: tuple[int, ...], config: PyramidConfig) -> None:
        super().__init__()
        self.strides = strides
        self.laterals = nn.ModuleList(nn.Sequential(*convolution(width, 1, config)) for width in inputs)
        self.outputs = nn.ModuleList(nn.Sequential(*convolution(config.channels, 3, config)) for _ in inputs)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [lateral(level) for lateral, level in zip(self.laterals, maps, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            coarser = merged[level + 1]
            if self.strides[level + 1] > self.strides[level]:
                coarser = F.interpolate(coarser, scale_factor=2.0, mode="nearest")
            merged[level] = merged[level] + coarser
        return [output(level) for output, level in zip(self.outputs, merged, strict=True)]
