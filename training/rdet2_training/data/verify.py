"""Holds labels against their image, so that faults are reported before training starts."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rdet2.errors import ImageError
from rdet2.images import Size, decode
from rdet2_training.data.listing import Entry, Problem

OVERHANG = 0.02  # of the image: boxes that stick out less than this are rounding, and are cut without a word
LABEL = np.dtype(
    [("box", np.float32, 4), ("class", np.int64), ("area", np.float32), ("crowd", bool), ("difficult", bool)]
)


class LabelledImage(NamedTuple):
    path: Path
    size: Size  # upright
    labels: NDArray[np.void]  # [G] of LABEL; boxes in upright pixels, classes as positions in the class list
    id: int | None = None  # COCO's image id


def verify(entry: Entry, classes: dict[str, int]) -> tuple[LabelledImage | None, list[Problem]]:
    try:
        _, (width, height), orientation = decode(entry.image, lambda _: (1, 1))
    except ImageError as error:
        return None, [Problem(entry.image, f"left out, with its {len(entry.labels)} boxes: {error}")]

    problems, boxes = [], [label.box for label in entry.labels]
    scale_x, scale_y = (width, height) if entry.relative else (1.0, 1.0)
    if entry.size and min(entry.size) > 0 and entry.size != (width, height):
        sizes = f"{entry.image.name} is {width}×{height}, but was labelled at {entry.size[0]:g}×{entry.size[1]:g}"
        if orientation.swap and entry.size == (height, width):
            boxes = [orientation.box(box, (height, width)) for box in boxes]
            problems.append(Problem(entry.source, f"{sizes}: boxes turned by its EXIF orientation"))
        elif math.isclose(entry.size[0] / entry.size[1], width / height, rel_tol=0.02):
            scale_x, scale_y = width / entry.size[0], height / entry.size[1]
            problems.append(Problem(entry.source, f"{sizes}: boxes scaled to fit"))
        else:
            return None, [Problem(entry.source, f"{sizes}: left out, with its {len(boxes)} boxes")]

    rows = []
    for label, box in zip(entry.labels, boxes, strict=True):
        x1, y1, x2, y2 = box[0] * scale_x, box[1] * scale_y, box[2] * scale_x, box[3] * scale_y
        cut = (max(x1, 0), max(y1, 0), min(x2, width), min(y2, height))
        fault = None
        if not math.isfinite(x1 + y1 + x2 + y2):
            fault = "is not finite: left out"
        elif x2 <= x1 or y2 <= y1:
            fault = f"{'is inverted' if x2 < x1 or y2 < y1 else 'has no area'}: left out"
        elif cut[2] <= cut[0] or cut[3] <= cut[1]:
            fault = "lies outside the image: left out"
        else:
            if max(-x1 / width, -y1 / height, x2 / width - 1, y2 / height - 1) > OVERHANG:
                fault = "sticks out of the image: cut to fit"
            area = label.area * scale_x * scale_y if label.area else (cut[2] - cut[0]) * (cut[3] - cut[1])
            rows.append((cut, classes[label.name], area, label.crowd, label.difficult))
        if fault:
            where = f"{label.name} box [{x1:g}, {y1:g}, {x2:g}, {y2:g}] of {entry.image.name}"
            problems.append(Problem(entry.source, f"{where} {fault}"))
    return LabelledImage(entry.image, (width, height), np.array(rows, LABEL), entry.id), problems
