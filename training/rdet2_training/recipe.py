"""How a model is trained, and `--set`."""

import json
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from rdet2.errors import Rdet2Error, first_fault
from rdet2.schema import Frozen
from rdet2_training.config import Fraction, ModelConfig, PluginConfig

Fittable = Literal[
    "model.input",
    "model.proposals.anchor_sizes",
    "model.proposals.anchor_ratios",
    "model.proposals.count",
    "model.proposals.candidates",
    "model.output.max_detections",
]


class AugmentConfig(Frozen):
    # The side of the square training canvas / the model's long side. None trains on whole images, with no mosaic.
    crop: Annotated[float, Field(gt=0, le=2)] | None = 0.8
    scale: tuple[PositiveFloat, PositiveFloat] = (0.6, 1.5)
    mosaic: Fraction = 0.8  # chance that four images share a canvas
    mosaic_until: Fraction = 0.85  # of the epochs; the rest see whole images, as serving does
    flip: Fraction = 0.5
    colour: Fraction = 0.3  # strength of brightness, contrast, saturation and white-balance jitter


FLIPS_ONLY = AugmentConfig(crop=None, scale=(1, 1), mosaic=0, colour=0)


class TrainConfig(Frozen):
    epochs: PositiveInt = 30
    seed: int = Field(default=0, ge=0)
    batch_size: PositiveInt = 4  # over all processes
    fit: tuple[Fittable, ...] = ()  # settings to choose from the data, unless `--set` gives them
    optimiser: Literal["adamw", "sgd"] = "adamw"  # SGD has momentum 0.9
    learning_rate: PositiveFloat = 1e-3  # at its peak
    rate_batch_size: PositiveInt | None = None  # the batch that this rate is meant for; it scales with the real one
    schedule: Literal["cosine", "steps"] = "cosine"
    moving_average: bool = True  # of the weights: what is scored and saved
    backbone_rate: Fraction = 0.4  # multiplies that rate for the backbone
    head_rate: PositiveFloat = 1  # and for the head's classifier, router and masks
    weight_decay: float = Field(default=0.05, ge=0)
    pretrained: bool = True  # start the backbone from its ImageNet weights
    frozen_stride: int = Field(default=4, ge=0)  # backbone stages up to this stride stay as they are
    frozen_norms: bool = False  # the backbone's batch norms keep their statistics
    freeze_backbone: bool = False  # the whole backbone. Its features are cached, so only flips augment
    cache_gb: float = Field(default=4, ge=0)  # for those features, or for decoded images; the rest is computed again
    augment: AugmentConfig = AugmentConfig()
    eval_every: PositiveInt = 1  # epochs
    workers: Annotated[int, Field(ge=0)] | None = None  # loader processes; by default none on a CPU, up to 8 for a GPU


class Recipe(Frozen):
    model: ModelConfig
    train: TrainConfig = TrainConfig()

    @model_validator(mode="after")
    def _the_model_can_train_so(self) -> Self:
        if isinstance(self.model, PluginConfig):
            self.model.check_training(self.train)
        return self

    def with_settings(self, settings: Sequence[str]) -> Self:
        """Apply `key=value` pairs such as `model.tree.variant=B`. Values are YAML. What is set is no longer fitted."""
        fields, schema = self.model_dump(), self.model_dump()  # a setting may replace a section with part of one
        given = []
        for setting in settings:
            key, equals, value = setting.partition("=")
            if not equals:
                raise Rdet2Error(f"--set takes key=value, not {setting!r}")
            section, parts = schema, key.split(".")
            for depth, part in enumerate(parts):
                if not isinstance(section, dict) or part not in section:
                    known = ", ".join(section) if isinstance(section, dict) else "nothing"
                    raise Rdet2Error(f"no setting {key!r}: {'.'.join(parts[:depth]) or 'the top level'} has {known}")
                section = section[part]
            try:
                reduce(operator.getitem, parts[:-1], fields)[parts[-1]] = yaml.safe_load(value)
            except (yaml.YAMLError, KeyError, TypeError) as error:
                raise Rdet2Error(f"cannot read the value of {setting!r}; write lists as [1, 2]") from error
            given.append(key)
        try:
            recipe = self.model_validate(fields)
        except ValidationError as error:
            raise Rdet2Error(f"bad setting {first_fault(error)}") from error
        fit = [
            each for each in recipe.train.fit if not any(each.startswith(key) or key.startswith(each) for key in given)
        ]
        return recipe.model_copy(update={"train": recipe.train.model_copy(update={"fit": tuple(fit)})})


def flatten(fields: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested fields under the dotted keys that `--set` takes."""
    flat: dict[str, str] = {}
    for key, value in fields.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat
