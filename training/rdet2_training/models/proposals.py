"""The region proposal network (Ren et al., 2015)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rdet2_training.config import ProposalConfig, PyramidConfig
from rdet2_training.draws import Draws
from rdet2_training.models import boxes
from rdet2_training.models.base import Targets
from rdet2_training.models.operators import Operators
from rdet2_training.models.pyramid import convolution
from rdet2_training.models.ranking import take, top
from rdet2_training.models.sampling import match, sample
from rdet2_training.precision import full_precision

CODER = boxes.BoxCoder(1, 1)
SAMPLES = 256  # anchors an image in the loss, at most half of them positive


class Level(NamedTuple):
    anchors: Tensor  # [B, A, 4]
    logits: Tensor  # [B, A]
    deltas: Tensor  # [B, A, 4]


class ProposalNetwork(nn.Module):
    def __init__(self, config: ProposalConfig, pyramid: PyramidConfig, strides: tuple[int, ...]) -> None:
        super().__init__()
        self.config = config
        self.strides = (*strides, 2 * strides[-1])[: len(config.anchor_sizes)]
        self.anchor_sides = [
            [(size / ratio**0.5, size * ratio**0.5) for ratio in config.anchor_ratios for size in sizes]
            for sizes in config.anchor_sizes
        ]
        self.register_buffer("sides", torch.tensor(self.anchor_sides), persistent=False)  # [L, anchors a cell, 2]
        # Levels share one tower, unless it has batch norm: their statistics differ.
        self.towers = nn.ModuleList(
            nn.Sequential(*convolution(pyramid.channels, 3, pyramid), nn.ReLU())
            for _ in range(len(self.strides) if pyramid.batch_norm else 1)
        )
        self.predictor = nn.Conv2d(pyramid.channels, 5 * len(self.anchor_sides[0]), 1)  # an anchor's logit, 4 deltas
        nn.init.normal_(self.predictor.weight, std=0.01)
        nn.init.zeros_(self.get_parameter("predictor.bias"))

    def forward(self, maps: list[Tensor]) -> list[Level]:
        if len(self.strides) > len(maps):
            maps = [*maps, F.max_pool2d(maps[-1], 1, stride=2)]
        levels = []
        for index, features in enumerate(maps):
            batch, _, height, width = features.shape
            outputs = self.predictor(self.towers[index % len(self.towers)](features))
            outputs = full_precision(outputs).permute(0, 2, 3, 1).reshape(batch, -1, 5)
            anchors = self._anchors(index, height, width).to(outputs.dtype).expand(batch, -1, -1)
            levels.append(Level(anchors, outputs[..., 0], outputs[..., 1:]))
        return levels

    def _anchors(self, level: int, height: int, width: int) -> Tensor:
        sides = self.get_buffer("sides")[level]
        x = torch.arange(width, device=sides.device).float()[None, :].expand(height, width)
        y = torch.arange(height, device=sides.device).float()[:, None].expand(height, width)
        centres = (torch.stack([x, y], 2).reshape(-1, 1, 2) + 0.5) * self.strides[level]
        return boxes.from_centres(centres, sides).reshape(1, -1, 4)

    def propose(
        self, levels: list[Level], sizes: Tensor, candidates: int, count: int, operators: Operators
    ) -> tuple[Tensor, Tensor]:
        """RoIs [B, count, 4], and which of them are real [B, count]."""
        picks = []
        for level in levels:
            scores, positions = top(level.logits.sigmoid(), candidates)
            picks.append((scores, take(level.deltas, positions), take(level.anchors, positions)))
        scores, deltas, anchors = (torch.cat(field, 1) for field in zip(*picks, strict=True))
        rois, scores = boxes.clip(CODER.decode(deltas, anchors), scores, sizes)

        rows = scores.reshape(-1, candidates)  # [B·L, candidates]: levels do not suppress each other
        one_group = torch.zeros_like(rows, dtype=torch.int64)
        rows = operators.nms(rois.reshape(-1, candidates, 4), rows, one_group, 1, self.config.nms_iou, count)
        scores, positions = top(rows.reshape(-1, len(levels) * candidates), count)
        return take(rois, positions), scores > 0

    def losses(self, levels: list[Level], targets: Targets, draws: Draws) -> dict[str, Tensor]:
        anchors, logits, deltas = (torch.cat(field, 1) for field in zip(*levels, strict=True))
        matches = match(anchors, targets, self.config.positive_iou, self.config.negative_iou, rescue=True)
        chosen = sample(matches, targets, SAMPLES, SAMPLES // 2, draws)
        anchors, logits, deltas = (take(field, chosen.positions) for field in (anchors, logits, deltas))
        objectness = F.binary_cross_entropy_with_logits(logits, chosen.positive.float(), reduction="none")
        wanted = CODER.encode(chosen.targets.boxes, anchors)
        regression = F.smooth_l1_loss(deltas, wanted, beta=1 / 9, reduction="none").sum(2)
        return {"rpn_class": (objectness * chosen.valid).mean(), "rpn_box": (regression * chosen.positive).mean()}
