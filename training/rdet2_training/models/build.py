"""From a config to a model."""

import torch

from rdet2_training.config import ModelConfig
from rdet2_training.models.base import DetectionModel
from rdet2_training.models.two_stage import TwoStageDetector


def build_model(config: ModelConfig, classes: int, pretrained: bool = False) -> DetectionModel:
    """`pretrained` fetches the backbone's ImageNet weights."""
    model = TwoStageDetector(config, classes, pretrained)
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]
