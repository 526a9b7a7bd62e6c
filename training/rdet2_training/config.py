"""Every setting of a model and of its training. The defaults are the paper's Faster R-CNN."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import yaml
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from rdet2.canvas import Preprocessing
from rdet2.errors import Rdet2Error, first_fault
from rdet2.schema import Frozen

Fraction = Annotated[float, Field(ge=0, le=1)]
TopK = Annotated[int, Field(ge=1, le=3840)]  # the most that TensorRT's TopK takes


class TreeConfig(Frozen):
    variant: Literal["plain", "B", "M", "T", "Lite"] = "M"
    router_width: int = Field(256, ge=4)  # Lite takes a quarter of both widths
    mask_width: int = Field(64, ge=4)
    selective_weight: float = Field(0.5, ge=0, le=0.95)  # λ; nearer 1 the router gets no gradient


class BackboneConfig(Frozen):
    name: str = "resnet50.a1_in1k"  # a timm model
    strides: tuple[PositiveInt, ...] = Field((4, 8, 16, 32), min_length=1)  # the maps that feed the pyramid


class PyramidConfig(Frozen):
    channels: PositiveInt = 256
    separable: bool = False  # depthwise-separable 3×3 convolutions, here and in the RPN
    batch_norm: bool = False  # here and in the RPN


class ProposalConfig(Frozen):
    # One row a level. A row more than the backbone has strides adds a subsampled level on top.
    anchor_sizes: tuple[tuple[PositiveFloat, ...], ...] = ((32,), (64,), (128,), (256,), (512,))
    anchor_ratios: tuple[PositiveFloat, ...] = (0.5, 1, 2)  # height / width
    nms_iou: Fraction = 0.7
    candidates: TopK = 1000  # for each level, before NMS
    count: TopK = 1000  # for each image, after NMS
    train_candidates: PositiveInt = 2000
    train_count: PositiveInt = 1000
    positive_iou: Fraction = 0.7
    negative_iou: Fraction = 0.3


class RoiConfig(Frozen):
    size: PositiveInt = 7
    sampling_ratio: PositiveInt = 2
    canonical_size: PositiveFloat = 224  # the smallest RoI that reads the stride-16 level
    trunk: Literal["2fc", "4conv1fc"] = "2fc"
    width: PositiveInt = 1024
    class_specific_boxes: bool = True
    box_loss: Literal["smooth_l1", "giou"] = "smooth_l1"
    box_loss_weight: PositiveFloat = 1
    samples: int = Field(512, ge=4)  # RoIs an image, in training
    positive_iou: Fraction = 0.5


class OutputConfig(Frozen):
    candidates: TopK = 1000  # (RoI, class) pairs before NMS
    nms_iou: Fraction = 0.5
    max_detections: TopK = 100
    score_floor: Fraction = 0.005


class TwoStageConfig(Frozen):
    family: Literal["two-stage"] = "two-stage"
    input: Preprocessing = Preprocessing(short_side=800, long_side=1333)
    backbone: BackboneConfig = BackboneConfig()
    pyramid: PyramidConfig = PyramidConfig()
    proposals: ProposalConfig = ProposalConfig()
    rois: RoiConfig = RoiConfig()
    tree: TreeConfig = TreeConfig()
    output: OutputConfig = OutputConfig()

    @model_validator(mode="after")
    def _anchors_fit_the_pyramid(self) -> Self:
        sizes, levels = self.proposals.anchor_sizes, len(self.backbone.strides)
        if len(sizes) not in (levels, levels + 1) or len({len(row) for row in sizes}) != 1 or not sizes[0]:
            raise ValueError(f"proposals.anchor_sizes needs {levels} or {levels + 1} rows of equal length")
        return self


ModelConfig = TwoStageConfig


class AugmentConfig(Frozen):
    crop: Annotated[float, Field(gt=0, le=2)] = 0.8  # side of the square training canvas / the model's long side
    scale: tuple[PositiveFloat, PositiveFloat] = (0.6, 1.5)
    mosaic: Fraction = 0.8  # chance that four images share a canvas
    mosaic_until: Fraction = 0.85  # of the epochs; the rest see whole images, as serving does
    flip: Fraction = 0.5
    colour: Fraction = 0.3  # strength of brightness, contrast, saturation and white-balance jitter


class TrainConfig(Frozen):
    epochs: PositiveInt = 30
    seed: int = Field(0, ge=0)
    batch_size: PositiveInt = 4  # over all processes
    learning_rate: PositiveFloat = 1e-3  # AdamW; warms up, then falls along a cosine
    backbone_rate: Fraction = 0.4  # the backbone's share of that rate; 0 freezes it
    weight_decay: float = Field(0.05, ge=0)
    pretrained: bool = True  # start the backbone from its ImageNet weights
    frozen_stride: int = Field(4, ge=0)  # backbone stages up to this stride stay as they are
    augment: AugmentConfig = AugmentConfig()
    eval_every: PositiveInt = 1  # epochs
    workers: Annotated[int, Field(ge=0)] | None = None  # loader processes; by default none on a CPU, up to 8 for a GPU


class Recipe(Frozen):
    model: ModelConfig
    train: TrainConfig = TrainConfig()

    def with_settings(self, settings: Sequence[str]) -> Self:
        """Apply `key=value` pairs such as `model.tree.variant=B`. Values are YAML."""
        fields = self.model_dump()
        for setting in settings:
            key, equals, value = setting.partition("=")
            if not equals:
                raise Rdet2Error(f"--set takes key=value, not {setting!r}")
            section, parts = fields, key.split(".")
            for depth, part in enumerate(parts):
                if not isinstance(section, dict) or part not in section:
                    known = ", ".join(section) if isinstance(section, dict) else "nothing"
                    raise Rdet2Error(f"no setting {key!r}: {'.'.join(parts[:depth]) or 'the top level'} has {known}")
                parent, section = section, section[part]
            try:
                parent[parts[-1]] = yaml.safe_load(value)
            except yaml.YAMLError as error:
                raise Rdet2Error(f"cannot read the value of {setting!r}; write lists as [1, 2]") from error
        try:
            return self.model_validate(fields)
        except ValidationError as error:
            raise Rdet2Error(f"bad setting {first_fault(error)}") from error
