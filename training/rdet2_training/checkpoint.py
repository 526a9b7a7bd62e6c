"""A checkpoint: a folder with `config.json` and `model.safetensors`. Nothing in it is a pickle."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from rdet2 import atomic
from rdet2.errors import Rdet2Error
from rdet2.layout import CARD, CONFIG, WEIGHTS
from rdet2.schema import Category, Document, Frozen
from rdet2_training.card import model_card
from rdet2_training.config import ModelConfig
from rdet2_training.evaluation import Scores
from rdet2_training.models.base import DetectionModel
from rdet2_training.models.build import build_model
from rdet2_training.recipe import TrainConfig


class Training(Frozen):
    """How the weights came to be."""

    config: TrainConfig
    epoch: int
    seconds: float
    device: str
    scores: Scores | None  # on the val split


class Checkpoint(Document):
    FILE = CONFIG

    model: ModelConfig
    classes: tuple[Category, ...]
    origin: str | None = None  # whose weights it started from
    training: Training | None = None


def save_checkpoint(folder: Path, checkpoint: Checkpoint, model: DetectionModel) -> None:
    """Within a run every config fits every set of weights, so replacing one file at a time is safe."""
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / WEIGHTS, model.state_dict())
    atomic.write_file(folder / CONFIG, checkpoint.to_bytes())
    atomic.write_file(folder / CARD, model_card(checkpoint).encode())


def load_checkpoint(folder: Path) -> tuple[Checkpoint, DetectionModel]:
    """The model is in fp32 on the CPU, ready for inference."""
    checkpoint = Checkpoint.read(folder)
    model = build_model(checkpoint.model, len(checkpoint.classes))
    try:
        model.load_state_dict(read_tensors(folder / WEIGHTS))
    except RuntimeError as error:
        raise Rdet2Error(f"{folder / WEIGHTS} does not fit {CONFIG}: {' '.join(str(error).split())[:300]}") from error
    return checkpoint, model.eval()


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    atomic.write_file(path, safetensors.torch.save({name: each.contiguous() for name, each in tensors.items()}))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except SafetensorError as error:
        raise Rdet2Error(f"{path} is damaged: {error}") from error
