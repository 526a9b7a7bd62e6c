"""Faster R-CNN with a feature pyramid and the tree as its head."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rdet2_training.config import TwoStageConfig
from rdet2_training.draws import Draws
from rdet2_training.models import boxes
from rdet2_training.models.backbone import create_backbone
from rdet2_training.models.base import DetectionModel, Normalise, Predictions, Targets
from rdet2_training.models.operators import EAGER, Operators
from rdet2_training.models.proposals import Level, ProposalNetwork
from rdet2_training.models.pyramid import Pyramid
from rdet2_training.models.ranking import take, top
from rdet2_training.models.roi_align import RoiAlign
from rdet2_training.models.sampling import match, sample
from rdet2_training.tree import losses
from rdet2_training.tree.head import Decisions, TreeHead
from rdet2_training.tree.variants import OnGrid, dense, grow_tree

CODER = boxes.BoxCoder(10, 5)


class TwoStageDetector(DetectionModel):
    def __init__(self, config: TwoStageConfig, classes: int, pretrained: bool = False) -> None:
        super().__init__()
        self.config, self.classes = config, classes
        self.normalise = Normalise()
        self.backbone, channels = create_backbone(config.backbone, pretrained)
        self.pyramid = Pyramid(channels, config.pyramid)
        self.proposer = ProposalNetwork(config.proposals, config.pyramid, config.backbone.strides)
        self.pool = RoiAlign(config.rois, config.backbone.strides)
        self.head = roi_head(config, classes)

    def _features(self, pixels: Tensor, sizes: Tensor) -> tuple[list[Tensor], list[Level]]:
        maps = self.pyramid(self.backbone(self.normalise(pixels, sizes)))
        return maps, self.proposer(maps)

    def forward(self, pixels: Tensor, sizes: Tensor, operators: Operators = EAGER) -> Predictions:
        proposals, output = self.config.proposals, self.config.output
        maps, levels = self._features(pixels, sizes)
        rois, valid = self.proposer.propose(levels, sizes, proposals.candidates, proposals.count, operators)
        decisions: Decisions = self.head(self.pool(maps, rois, operators), valid)

        # Rank (RoI, class) pairs first, so that only the survivors' boxes are decoded.
        scores = decisions.probabilities()[..., :-1] * valid[..., None].to(rois.dtype)
        scores, pairs = top(scores.flatten(1), min(output.candidates, proposals.count * self.classes))
        owners = torch.div(pairs, self.classes, rounding_mode="trunc")
        classes = pairs - owners * self.classes
        deltas = decisions.fused_deltas().flatten(1, 2)
        deltas = take(deltas, pairs if self.config.rois.class_specific_boxes else owners)
        found, scores = boxes.clip(CODER.decode(deltas, take(rois, owners)), scores, sizes)

        scores = operators.nms(found, scores, classes, self.classes, output.nms_iou, output.max_detections)
        scores, kept = top(scores, output.max_detections)
        return Predictions.from_ranked(take(found, kept), scores, take(classes, kept), output)

    def losses(self, pixels: Tensor, sizes: Tensor, targets: Targets, draws: Draws) -> dict[str, Tensor]:
        proposals, config, weight = self.config.proposals, self.config.rois, self.config.tree.selective_weight
        maps, levels = self._features(pixels, sizes)
        rpn_losses = self.proposer.losses(levels, targets, draws)

        with torch.no_grad():
            rois, valid = self.proposer.propose(levels, sizes, proposals.train_candidates, proposals.train_count, EAGER)
        # The labelled boxes are RoIs too, so that the head has positives before the RPN has learnt.
        rois, valid = torch.cat([rois, targets.boxes], 1), torch.cat([valid, targets.classes >= 0], 1)
        matches = match(rois, targets, config.positive_iou, config.positive_iou, rescue=False)
        matches = matches._replace(positive=matches.positive & valid, negative=matches.negative & valid)
        chosen = sample(matches, targets, config.samples, config.samples // 4, draws)
        rois = take(rois, chosen.positions)
        decisions: Decisions = self.head(self.pool(maps, rois, EAGER), chosen.valid)

        def regression(deltas: Tensor) -> Tensor:
            references, wanted = rois[:, :, None], chosen.targets.boxes[:, :, None]
            if config.box_loss == "giou":
                return 1 - boxes.generalised_iou(CODER.decode(deltas, references), wanted)
            wanted = CODER.encode(wanted, references).expand_as(deltas)
            return F.smooth_l1_loss(deltas, wanted, beta=1 / 9, reduction="none").sum(3)

        classes = torch.where(chosen.positive, chosen.targets.classes, self.classes)
        slots = classes * (chosen.positive & config.class_specific_boxes)
        class_loss = losses.class_loss(decisions, classes, weight, draws) * chosen.valid
        box_loss = losses.box_loss(decisions, slots, regression, weight, draws) * chosen.positive
        return {**rpn_losses, "class": class_loss.mean(), "box": config.box_loss_weight * box_loss.mean()}


def roi_head(config: TwoStageConfig, classes: int) -> TreeHead:
    rois, channels = config.rois, config.pyramid.channels
    grid = (rois.size, rois.size, channels)
    trunk: list[nn.Module]
    if rois.trunk == "2fc":
        trunk, width = dense(math.prod(grid), rois.width), rois.width
    else:
        convolutions = [layer for _ in range(4) for layer in (nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU())]
        trunk, width = [OnGrid(grid, *convolutions)], math.prod(grid)

    # The last fc layer is shared, except in T, where each task has its own.
    last = dense(width, rois.width)
    layers = (trunk, last, dense(width, rois.width)) if config.tree.variant == "T" else (trunk + last, [], [])
    return grow_tree(config.tree, layers, grid, rois.width, classes, classes if rois.class_specific_boxes else 1)
