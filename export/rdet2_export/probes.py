"""Images on which to compare a graph with PyTorch."""

import io
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from rdet2.canvas import Canvas, Preprocessing
from rdet2.errors import ImageError, Rdet2Error
from rdet2.images import Size

LARGEST_BATCH = 4


def probe_image(size: Size, seed: int) -> bytes:
    """A PNG crowded with shapes. Flat areas would give tied scores, which runtimes may rank differently."""
    random, image = np.random.default_rng(seed), Image.new("RGB", size)
    draw = ImageDraw.Draw(image)
    for radius in np.geomspace(1, 0.015, 500) * max(size):
        centre, reach = random.uniform(0, size), radius * random.uniform(0.3, 1, 2)
        shape = draw.ellipse if random.random() < 0.7 else draw.rectangle
        shape([*(centre - reach), *(centre + reach)], fill=tuple(random.integers(0, 256, 3).tolist()))
    file = io.BytesIO()
    image.save(file, "PNG", optimize=True)
    return file.getvalue()


def probe_batches(preprocessing: Preprocessing) -> list[list[Canvas]]:
    """Batches of 1, 3 and 2 distinct images: landscape and portrait, padded and not."""
    groups, seeds = [[(400, 300)], [(400, 300), (403, 300), (406, 300)], [(300, 400), (300, 403)]], itertools.count(1)
    return [
        batch
        for shapes in groups
        for batch in _by_shape(
            [preprocessing.prepare(probe_image(preprocessing.resized(each), next(seeds))) for each in shapes]
        )
    ]


def real_batches(preprocessing: Preprocessing, paths: Sequence[Path]) -> list[list[Canvas]]:
    """Faint noise breaks the ties that a flat sky or backdrop would give."""
    random, canvases = np.random.default_rng(0), [prepare(preprocessing, path) for path in paths]
    noisy = [
        each._replace(pixels=each.pixels ^ random.integers(0, 4, each.pixels.shape, np.uint8)) for each in canvases
    ]
    return _by_shape(noisy)


def prepare(preprocessing: Preprocessing, path: Path) -> Canvas:
    try:
        return preprocessing.prepare(path)
    except ImageError as error:
        raise Rdet2Error(f"{path}: {error}") from error


def _by_shape(canvases: Sequence[Canvas]) -> list[list[Canvas]]:
    shapes = dict.fromkeys(canvas.pixels.shape for canvas in canvases)
    groups = [[canvas for canvas in canvases if canvas.pixels.shape == shape] for shape in shapes]
    return [group[start : start + LARGEST_BATCH] for group in groups for start in range(0, len(group), LARGEST_BATCH)]
