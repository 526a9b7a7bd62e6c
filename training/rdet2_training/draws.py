"""The random numbers of one training step."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Draws:
    """One generator an image, seeded from (run seed, epoch, image).

    A checkpoint's seed and epoch are therefore its whole random state, and an image's draws are the same
    after a resume, in another batch or in another process.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]

    def uniform(self, *shape: int) -> Tensor:
        """U(0, 1), [B, *shape]."""
        return torch.stack([torch.rand(shape, generator=each, device=each.device) for each in self.generators])
