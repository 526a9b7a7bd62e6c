"""Named recipes."""

from rdet2.canvas import Preprocessing
from rdet2.errors import Rdet2Error
from rdet2_training.config import (
    BackboneConfig,
    ModelConfig,
    ProposalConfig,
    PyramidConfig,
    RoiConfig,
    TreeConfig,
    TwoStageConfig,
)
from rdet2_training.recipe import AugmentConfig, Recipe, TrainConfig

DEFAULT = "small"

SMALL = Recipe(
    model=TwoStageConfig(
        input=Preprocessing(short_side=640, long_side=640),
        backbone=BackboneConfig(name="mobilenetv3_large_100.ra_in1k", strides=(8, 16, 32)),
        pyramid=PyramidConfig(channels=96, separable=True, batch_norm=True),
        proposals=ProposalConfig(
            anchor_sizes=((18, 32), (56, 96), (170, 300)),
            batch_norm=True,
            candidates=400,
            count=128,
            train_candidates=600,
            train_count=500,
            positive_iou=0.6,
        ),
        rois=RoiConfig(
            sampling_ratio=1,
            canonical_size=96,
            width=512,
            class_specific_boxes=False,
            box_loss="giou",
            box_loss_weight=6,
            samples=192,
        ),
        tree=TreeConfig(router_width=64, mask_width=8),
    )
)


LARGE = TrainConfig(learning_rate=2e-4, epochs=12, frozen_norms=True)
# The encoder must learn: it is what tells instances apart. Flips would double the time spent filling the cache.
FROZEN_DETR = TrainConfig(
    epochs=8,
    batch_size=2,
    learning_rate=2e-4,
    head_rate=20,
    weight_decay=1e-4,
    freeze_backbone=True,
    augment=AugmentConfig(flip=0),
)


def _resnet50(trunk: str, variant: str) -> Recipe:
    recipe = Recipe(model=TwoStageConfig(), train=LARGE)
    return recipe.with_settings([f"model.rois.trunk={trunk}", f"model.tree.variant={variant}"])


PRESETS = {
    "small": SMALL,
    "r50": _resnet50("2fc", "M"),
    # The architectures of the paper's Table 5.
    "paper-4conv1fc": _resnet50("4conv1fc", "plain"),
    "paper-b": _resnet50("4conv1fc", "B"),
    "paper-m": _resnet50("4conv1fc", "M"),
    "paper-t": _resnet50("4conv1fc", "T"),
    "paper-lite": _resnet50("4conv1fc", "Lite"),
}


def preset(name: str) -> Recipe:
    if name not in PRESETS:
        raise Rdet2Error(f"no preset {name!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[name]


def fine_tuning(model: ModelConfig) -> Recipe:
    """The recipe for `--init`: that model's architecture, with the rates and freezing that suit it."""
    if model.family == "detr":  # DETR has seen short sides from 480 up, and 512 costs 40% of 800
        short, long = min(model.input.short_side, 512), min(model.input.long_side, 832)
        smaller = model.model_copy(update={"input": Preprocessing(short_side=short, long_side=long)})
        return Recipe(model=smaller, train=FROZEN_DETR)
    return Recipe(model=model, train=SMALL.train if model.backbone == SMALL.model.backbone else LARGE)
