"""Training batches. Each is a function of (seed, epoch, step), so a resumed run sees what an unbroken one would."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from rdet2_training.config import Recipe
from rdet2_training.data.augment import Augmenter
from rdet2_training.data.verify import LabelledImage
from rdet2_training.models.base import PADDING, Targets


class Batch(NamedTuple):
    pixels: Tensor  # [B, S, S, 3] uint8
    sizes: Tensor  # [B, 2]
    targets: Targets
    seeds: list[int]  # [B] for the model's own draws
    files: list[Path]


class Batches(Dataset[Batch]):
    """This process's share of every step of the run."""

    def __init__(self, images: Sequence[LabelledImage], recipe: Recipe, rank: int = 0, processes: int = 1) -> None:
        self.images, self.config, self.rank, self.processes = images, recipe.train, rank, processes
        self.augment = Augmenter(recipe.train.augment, recipe.model.input)
        self.per_epoch = math.ceil(len(images) / self.config.batch_size)

    def __len__(self) -> int:
        return self.config.epochs * self.per_epoch

    def __getitem__(self, step: int) -> Batch:
        config, (epoch, batch) = self.config, divmod(step, self.per_epoch)
        order = np.random.default_rng([config.seed, epoch]).permutation(len(self.images))
        mosaic = config.augment.mosaic if epoch < config.augment.mosaic_until * config.epochs else 0

        samples, seeds, files = [], [], []
        for slot in range(batch * config.batch_size, (batch + 1) * config.batch_size)[self.rank :: self.processes]:
            random = np.random.default_rng([config.seed, epoch, slot + 1])
            companions = random.integers(len(order), size=3 if random.random() < mosaic else 0)
            images = [self.images[index] for index in random.permutation([order[slot % len(order)], *companions])]
            samples.append(self.augment(images, random))
            seeds.append(int(random.integers(2**62)))
            files += [image.path for image in images]

        most = max(1, *(len(sample.classes) for sample in samples))
        targets = Targets(torch.zeros(len(samples), most, 4), torch.full((len(samples), most), PADDING))
        for row, (_, boxes, classes) in enumerate(samples):
            targets.boxes[row, : len(boxes)] = torch.from_numpy(boxes)
            targets.classes[row, : len(boxes)] = torch.from_numpy(classes)
        pixels = torch.from_numpy(np.stack([sample.pixels for sample in samples]))
        return Batch(pixels, torch.full((len(samples), 2), self.augment.side, dtype=torch.int32), targets, seeds, files)

    def stream(self, first_step: int, workers: int, pin: bool) -> Iterator[Batch]:
        """One stream for the whole run, so that workers keep loading across epochs."""
        steps = range(first_step, len(self))
        return iter(DataLoader(self, batch_size=None, sampler=steps, num_workers=workers, pin_memory=pin))
