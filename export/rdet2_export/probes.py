"""Images on which to compare a graph with PyTorch."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from rdet2.canvas import Canvas, Preprocessing
from rdet2.errors import ImageError, Rdet2Error
from rdet2.images import Size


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


def probe_batches(preprocessing: Preprocessing, real_images: Sequence[Path]) -> list[list[Canvas]]:
    """Batches of 1, 3 and 2 generated images, landscape and portrait, padded and not; then the real ones."""
    shapes = [[(400, 300)], [(400, 300), (403, 300), (400, 298)], [(300, 400), (298, 400)]]
    seeds = iter(range(1, 7))
    groups = [[probe_image(preprocessing.resized(shape), next(seeds)) for shape in group] for group in shapes]
    groups_of_canvases = [[preprocessing.prepare(image) for image in group] for group in groups]
    groups_of_canvases += [[_dithered(preprocessing, path) for path in real_images]]
    return [
        [canvas for canvas in group if canvas.pixels.shape == shape]
        for group in groups_of_canvases
        for shape in dict.fromkeys(canvas.pixels.shape for canvas in group)
    ]


def _dithered(preprocessing: Preprocessing, path: Path) -> Canvas:
    """Faint noise breaks the ties that a flat sky or backdrop would give."""
    try:
        canvas = preprocessing.prepare(path)
    except ImageError as error:
        raise Rdet2Error(f"{path}: {error}") from error
    noise = np.random.default_rng(0).integers(0, 4, canvas.pixels.shape, dtype=np.uint8)
    return canvas._replace(pixels=canvas.pixels ^ noise)
