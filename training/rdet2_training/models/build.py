"""From a config to a model."""

import torch

from rdet2_training.config import ModelConfig, PluginConfig
from rdet2_training.models.base import DetectionModel
from rdet2_training.models.detr import Detr
from rdet2_training.models.retinanet import RetinaNet
from rdet2_training.models.two_stage import TwoStageDetector


def build_model(config: ModelConfig, classes: int, pretrained: bool = False) -> DetectionModel:
    """`pretrained` fetches the backbone's ImageNet weights."""
    model: DetectionModel
    if isinstance(config, PluginConfig):
        model = config.build(classes, pretrained)
    elif config.family == "two-stage":
        model = TwoStageDetector(config, classes, pretrained)
    elif config.family == "retinanet":
        model = RetinaNet(config, classes, pretrained)
    else:
        model = Detr(config, classes, pretrained)
    return model.to(memory_format=torch.channels_last)
