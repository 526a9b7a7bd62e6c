"""Detections for the val split during training, on the canvases that serving would use."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rdet2.canvas import Canvas, Preprocessing
from rdet2.detections import Detections
from rdet2.errors import ImageError
from rdet2_training.loop.features import FeatureCache
from rdet2_training.loop.run import Plan
from rdet2_training.models.base import DetectionModel

GPU_CHUNK = 32


def detect_all(
    model: DetectionModel, cache: FeatureCache | None, plan: Plan, paths: Sequence[Path]
) -> Iterator[Detections]:
    chunk = GPU_CHUNK if model.device.type == "cuda" and cache is None else 1
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(paths), chunk):
            canvases = list(pool.map(partial(_canvas, plan.recipe.model.input), paths[start : start + chunk]))
            found: dict[int, Detections] = {}
            for shape in {canvas.pixels.shape for canvas in canvases}:
                rows = [row for row, canvas in enumerate(canvases) if canvas.pixels.shape == shape]
                batch = [canvases[row] for row in rows]
                outputs = cache.predict(paths[start], batch[0]) if cache else model.predict(batch)
                found.update(zip(rows, Detections.from_outputs(outputs, batch, plan.classes), strict=True))
            yield from (found[row] for row in range(len(canvases)))


def _canvas(preprocessing: Preprocessing, path: Path) -> Canvas:
    try:
        return preprocessing.prepare(path)
    except ImageError as error:  # it must not cost the run its epoch
        logging.getLogger("rdet2").warning("warning: %s: scored as a blank image: %s", path, error)
        return preprocessing.blank()
