"""One training sample: up to four images, scaled, flipped and recoloured, on a square canvas."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rdet2.canvas import STRIDE, Preprocessing
from rdet2.images import Size, decode
from rdet2_training.data.verify import LabelledImage
from rdet2_training.models.base import IGNORED
from rdet2_training.recipe import AugmentConfig

LEAST_VISIBLE = 0.3  # an object cut down further is neither taught nor called background
MEAN_COLOUR = (124, 116, 104)  # normalises to 0, like the padding at test time
LUMA = np.array([0.299, 0.587, 0.114])


class Sample(NamedTuple):
    pixels: NDArray[np.uint8]  # [S, S, 3]
    boxes: NDArray[np.float32]  # [G, 4]
    classes: NDArray[np.int64]  # [G]


def teaching_classes(image: LabelledImage) -> NDArray[np.int64]:
    return np.where(image.labels["crowd"] | image.labels["difficult"], IGNORED, image.labels["class"])


class Augmenter:
    def __init__(self, config: AugmentConfig, preprocessing: Preprocessing) -> None:
        self.config, self.preprocessing = config, preprocessing
        self.side = max(2, round(config.crop * preprocessing.long_side / STRIDE)) * STRIDE

    def __call__(self, images: Sequence[LabelledImage], random: np.random.Generator) -> Sample:
        """One image fills the canvas; four share it around a random point."""
        side = self.side
        x, y = random.integers(side // 4, 3 * side // 4, 2).tolist()
        cells = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
        canvas = Image.new("RGB", (side, side), MEAN_COLOUR)
        placed = [
            self._place(image, canvas, cell, random)
            for image, cell in zip(images, cells if len(images) > 1 else [(0, 0, side, side)], strict=True)
        ]
        boxes, classes = (np.concatenate(field) for field in zip(*placed, strict=True))
        return Sample(np.array(canvas), boxes, classes)

    def _place(
        self, labelled: LabelledImage, canvas: Image.Image, cell: tuple[int, int, int, int], random: np.random.Generator
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Paste a random part of the image into its cell, and return the boxes that show."""
        zoom = math.exp(random.uniform(*np.log(sorted(self.config.scale))))

        def zoomed(size: Size) -> Size:
            width, height = self.preprocessing.resized(size)
            return max(1, round(width * zoom)), max(1, round(height * zoom))

        image = decode(labelled.path, zoomed).image
        boxes = labelled.labels["box"] * np.tile(np.divide(image.size, labelled.size), 2)
        if random.random() < self.config.flip:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            boxes[:, [0, 2]] = image.width - boxes[:, [2, 0]]

        width, height = min(image.width, cell[2] - cell[0]), min(image.height, cell[3] - cell[1])
        left, top = random.integers(0, [image.width - width + 1, image.height - height + 1]).tolist()
        canvas.paste(self._recolour(image.crop((left, top, left + width, top + height)), random), cell[:2])

        shown = np.clip(boxes - [left, top, left, top], 0, [width, height, width, height])
        sides = shown[:, 2:] - shown[:, :2]
        visible = sides.prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1)
        classes, kept = np.where(visible < LEAST_VISIBLE, IGNORED, teaching_classes(labelled)), sides.min(1) >= 1
        return (shown[kept] + np.tile(cell[:2], 2)).astype(np.float32), classes[kept]

    def _recolour(self, image: Image.Image, random: np.random.Generator) -> Image.Image:
        """All four jitters as one affine map of RGB. Hue is left alone: it may be what tells classes apart."""
        brightness, contrast, saturation, *balance = 1 + self.config.colour * random.uniform(-1, 1, 6)
        mixing = saturation * np.eye(3) + (1 - saturation) * LUMA
        gains = brightness * (1 + (np.array(balance)[:, None] - 1) / 3)
        matrix = gains * np.hstack([contrast * mixing, np.full((3, 1), 115 * (1 - contrast))])
        return image.convert("RGB", tuple(matrix.flatten().tolist()))
