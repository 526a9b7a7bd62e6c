"""Faster R-CNN with a feature pyramid and the tree as its head."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rdet2_training.config import PyramidConfig, TwoStageConfig
from rdet2_training.draws import Draws
from rdet2_training.models import boxes
from rdet2_training.models.backbone import create_backbone
from rdet2_training.models.base import DetectionModel, Normalise, Predictions, Targets
from rdet2_training.models.operators import EAGER, Operators
from rdet2_training.models.proposals import ProposalNetwork
from rdet2_training.models.pyramid import Pyramid, convolution
from rdet2_training.models.ranking import suppress, take, top, unravel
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
        self.pyramid = Pyramid(channels, config.backbone.strides, config.pyramid)
        self.proposer = ProposalNetwork(config.proposals, config.pyramid, config.backbone.strides)
        self.pool = RoiAlign(config.rois, config.backbone.strides)
        self.head = roi_head(config, classes)

    def decode(self, features: list[Tensor], sizes: Tensor, operators: Operators = EAGER) -> Predictions:
        proposals, output = self.config.proposals, self.config.output
        maps = self.pyramid(features)
        levels = self.proposer(maps)
        rois, valid = self.proposer.propose(levels, sizes, proposals.candidates, proposals.count, operators)
        decisions: Decisions = self.head(self.pool(maps, rois, operators), valid)

        # Rank (RoI, class) pairs first, so that only the survivors' boxes are decoded.
        scores = decisions.probabilities()[..., :-1] * valid[..., None].to(rois.dtype)
        scores, pairs = top(scores.flatten(1), min(output.candidates, proposals.count * self.classes))
        owners, classes = unravel(pairs, self.classes)
        deltas = decisions.fused_deltas().flatten(1, 2)
        deltas = take(deltas, pairs if self.config.rois.class_specific_boxes else owners)
        return suppress(
            CODER.decode(deltas, take(rois, owners)), scores, classes, self.classes, sizes, output, operators
        )

    def losses(self, features: list[Tensor], sizes: Tensor, targets: Targets, draws: Draws) -> dict[str, Tensor]:
        proposals, config, weight = self.config.proposals, self.config.rois, self.config.tree.selective_weight
        maps = self.pyramid(features)
        levels = self.proposer(maps)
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
        block = PyramidConfig(channels=channels, batch_norm=rois.batch_norm)
        convolutions = [layer for _ in range(4) for layer in (*convolution(channels, 3, block), nn.ReLU())]
        trunk, width = [OnGrid(grid, *convolutions)], math.prod(grid)

    # The last fc layer is shared, except in T, where each task has its own.
    last = dense(width, rois.width)
    layers = (trunk, last, dense(width, rois.width)) if config.tree.variant == "T" else (trunk + last, [], [])
    return grow_tree(config.tree, layers, grid, rois.width, classes, classes if rois.class_specific_boxes else 1)
