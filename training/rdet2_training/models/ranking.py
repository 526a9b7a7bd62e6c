"""Picking the best rows, with a result whose shape never depends on the data."""

import torch
import torch.nn.functional as F
from torch import Tensor


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The best `count` of scores [B, N] ≥ 0, and their positions. Where N is short, the rest score 0."""
    best, positions = F.pad(scores, (0, count), value=-1.0).topk(count, dim=1)
    return best.relu(), positions * (best >= 0).to(positions.dtype)


def take(values: Tensor, positions: Tensor) -> Tensor:
    """values[b, positions[b, k]]: [B, N] or [B, N, width], and [B, K] → [B, K] or [B, K, width]."""
    if values.ndim == 3:
        positions = positions[..., None].expand(-1, -1, values.shape[2])
    return torch.gather(values, 1, positions)
