"""Picking the best rows, with a result whose shape never depends on the data."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rdet2_training.config import OutputConfig
from rdet2_training.models import boxes
from rdet2_training.models.base import Predictions
from rdet2_training.models.operators import Operators


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The best `count` of scores [B, N] ≥ 0, and their positions. Where N is short, the rest score 0."""
    best, positions = F.pad(scores, (0, count), value=-1.0).topk(count, dim=1)
    return best.relu(), positions * (best >= 0).to(positions.dtype)


def take(values: Tensor, positions: Tensor) -> Tensor:
    """values[b, positions[b, k]]: [B, N] or [B, N, width], and [B, K] → [B, K] or [B, K, width]."""
    if values.ndim == 3:
        positions = positions[..., None].expand(-1, -1, values.shape[2])
    return torch.gather(values, 1, positions)


def unravel(pairs: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Positions in flattened scores [boxes·classes] → box and class."""
    owners = torch.div(pairs, classes, rounding_mode="trunc")
    return owners, pairs - owners * classes


def suppress(
    found: Tensor,
    scores: Tensor,
    classes: Tensor,
    class_count: int,
    sizes: Tensor,
    config: OutputConfig,
    operators: Operators,
) -> Predictions:
    """From candidates sorted by falling score to final detections: clip, NMS by class, keep the best."""
    found, scores = boxes.clip(found, scores, sizes)
    scores = operators.nms(found, scores, classes, class_count, config.nms_iou, config.max_detections)
    scores, kept = top(scores, config.max_detections)
    return Predictions.from_ranked(take(found, kept), scores, take(classes, kept), config)
