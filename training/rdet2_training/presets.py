"""Named recipes."""

from rdet2.canvas import Preprocessing
from rdet2.errors import Rdet2Error
from rdet2_training.config import (
    BackboneConfig,
    ModelConfig,
    ProposalConfig,
    PyramidConfig,
    Recipe,
    RoiConfig,
    TrainConfig,
    TreeConfig,
    TwoStageConfig,
)

DEFAULT = "small"

SMALL = Recipe(
    model=TwoStageConfig(
        input=Preprocessing(short_side=640, long_side=640),
        backbone=BackboneConfig(name="mobilenetv3_large_100.ra_in1k", strides=(8, 16, 32)),
        pyramid=PyramidConfig(channels=96, separable=True, batch_norm=True),
        proposals=ProposalConfig(
            anchor_sizes=((18, 32), (56, 96), (170, 300)),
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


def _resnet50(trunk: str, variant: str) -> Recipe:
    recipe = Recipe(model=TwoStageConfig(), train=TrainConfig(learning_rate=2e-4, epochs=12))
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
    """The recipe for `--init`: that model's architecture, at the learning rate that suits its size."""
    is_small = model.backbone.name == SMALL.model.backbone.name
    return Recipe(model=model, train=PRESETS["small" if is_small else "r50"].train)
