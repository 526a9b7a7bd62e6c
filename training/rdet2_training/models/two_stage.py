"""Faster R-CNN with a feature pyramid and the tree as its head. With more than one stage, it is Cascade R-CNN."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rdet2_training.config import TwoStageConfig
from rdet2_training.draws import Draws
from rdet2_training.models import boxes
from rdet2_training.models.backbone import create_backbone
from rdet2_training.models.base import DetectionModel, Normalise, Predictions, Targets
from rdet2_training.models.dynamic import DynamicSchedule
from rdet2_training.models.operators import EAGER, Operators
from rdet2_training.models.proposals import ProposalNetwork
from rdet2_training.models.pyramid import Pyramid
from rdet2_training.models.ranking import rank, suppress, take
from rdet2_training.models.regression import SMOOTH_BELOW, regression_loss
from rdet2_training.models.roi_align import RoiAlign
from rdet2_training.models.roi_head import roi_head
from rdet2_training.models.sampling import Samples, match, sample
from rdet2_training.tree import losses
from rdet2_training.tree.head import Decisions


def coder(stage: int) -> boxes.BoxCoder:
    """Each stage starts nearer the object, so it measures in finer units."""
    return boxes.BoxCoder(10 * (stage + 1), 5 * (stage + 1))


class TwoStageDetector(DetectionModel):
    def __init__(self, config: TwoStageConfig, classes: int, pretrained: bool = False) -> None:
        super().__init__()
        self.config, self.classes = config, classes
        self.exclusive = config.rois.class_loss == "cross_entropy"
        self.normalise = Normalise()
        self.backbone, channels = create_backbone(config.backbone, pretrained)
        self.pyramid = Pyramid(channels, config.backbone.strides, config.pyramid)
        self.proposer = ProposalNetwork(config.proposals, config.pyramid, config.backbone.strides)
        self.pool = RoiAlign(config.rois, config.backbone.strides)
        self.head = roi_head(config, classes)
        self.later_heads = nn.ModuleList(roi_head(config, classes) for _ in config.rois.cascade_ious)
        self.schedule = DynamicSchedule() if config.rois.dynamic else None

    def decode(self, features: list[Tensor], sizes: Tensor, operators: Operators = EAGER) -> Predictions:
        proposals, output = self.config.proposals, self.config.output
        maps = self.pyramid(features)
        levels = self.proposer(maps)
        rois, valid = self.proposer.propose(levels, sizes, proposals.candidates, proposals.count, operators)
        decisions: Decisions = self.head(self.pool(maps, rois, operators), valid)
        scores = decisions.probabilities(self.exclusive)
        for stage, head in enumerate(self.later_heads):
            rois, valid = _refine(rois, valid, decisions, stage, sizes)
            decisions = head(self.pool(maps, rois, operators), valid)
            scores = scores + (decisions.probabilities(self.exclusive) - scores) / (stage + 2)  # the stages' mean

        scores = scores[..., : self.classes] * valid[..., None].to(rois.dtype)
        count = min(output.candidates, proposals.count * self.classes)
        candidates = rank(scores, decisions, rois, count, self.exclusive)
        return suppress(candidates, coder(len(self.later_heads)), self.classes, sizes, output, operators)

    def losses(self, features: list[Tensor], sizes: Tensor, targets: Targets, draws: Draws) -> dict[str, Tensor]:
        proposals, config = self.config.proposals, self.config.rois
        maps = self.pyramid(features)
        levels = self.proposer(maps)
        rpn_losses = self.proposer.losses(levels, targets, draws)
        with torch.no_grad():
            rois, valid = self.proposer.propose(levels, sizes, proposals.train_candidates, proposals.train_count, EAGER)

        terms = []
        first_iou = self.schedule.positive_iou if self.schedule else config.positive_iou
        for stage, (head, iou) in enumerate(zip(self.heads, (first_iou, *config.cascade_ious), strict=True)):
            rois, chosen = self._sample(rois, valid, targets, iou, stage, draws)
            decisions: Decisions = head(self.pool(maps, rois, EAGER), chosen.valid)
            terms.append(self._stage_losses(decisions, rois, chosen, stage, draws) / 2**stage)
            if stage < len(self.later_heads):
                with torch.no_grad():
                    rois, valid = _refine(rois, chosen.valid, decisions, stage, sizes)
        return rpn_losses | dict(zip(("class", "box"), torch.stack(terms).sum(0), strict=True))

    def _sample(
        self, rois: Tensor, valid: Tensor, targets: Targets, iou: Tensor | float, stage: int, draws: Draws
    ) -> tuple[Tensor, Samples]:
        config, proposed = self.config.rois, rois.shape[1]
        # The labelled boxes are RoIs too, so that the head has positives before the RPN has learnt.
        rois, valid = torch.cat([rois, targets.boxes], 1), torch.cat([valid, targets.classes >= 0], 1)
        matches = match(rois, targets, iou, iou, rescue=False)
        matches = matches._replace(positive=matches.positive & valid, negative=matches.negative & valid)
        balance_below = iou if config.sampler == "iou_balanced" else None
        chosen = sample(matches, targets, config.samples, config.samples // 4, draws, balance_below)
        rois = take(rois, chosen.positions)
        if self.schedule and stage == 0:
            wanted = coder(0).encode(chosen.targets.boxes, rois)
            self.schedule.observe((matches.iou * valid)[:, :proposed], wanted, chosen.positive)
        return rois, chosen

    def _stage_losses(self, decisions: Decisions, rois: Tensor, chosen: Samples, stage: int, draws: Draws) -> Tensor:
        config, weight = self.config.rois, self.config.tree.selective_weight
        classes = torch.where(chosen.positive, chosen.targets.classes, self.classes)
        if self.exclusive:
            class_loss = (losses.class_loss(decisions, classes, weight, draws) * chosen.valid).mean()
        else:  # easy negatives add next to nothing, so focal loss counts by positives
            present = F.one_hot(classes, self.classes + 1)[..., :-1].bool()
            focal = losses.focal_loss(decisions, present, weight, draws) * chosen.valid
            class_loss = (focal.sum(1) / chosen.positive.sum(1).clamp(min=1)).mean()

        beta = self.schedule.beta if self.schedule else SMOOTH_BELOW
        references, wanted = rois[:, :, None], chosen.targets.boxes[:, :, None]
        regression = partial(regression_loss, config.box_loss, coder(stage), references, wanted, beta)
        slots = classes * (chosen.positive & config.class_specific_boxes)
        box_loss = losses.box_loss(decisions, slots, regression, weight, draws) * chosen.positive
        return torch.stack([class_loss, config.box_loss_weight * box_loss.mean()])


def _refine(rois: Tensor, valid: Tensor, decisions: Decisions, stage: int, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """A stage's boxes, as the next one's RoIs."""
    rois, shown = boxes.clip(coder(stage).decode(decisions.fused_deltas()[:, :, 0], rois), valid.to(rois.dtype), sizes)
    return rois, shown > 0
