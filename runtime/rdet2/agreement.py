"""How closely two runs of one model agree on an image.

Rows cannot be compared in order: rounding swaps near-equal scores, and now and then tips a top-k or NMS decision.
So rows are paired, and the measure is the share of the total score that finds a partner.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rdet2.detections import Outputs


class Tolerance(NamedTuple):
    score: float  # a fraction of the score
    pixels: float  # for each box edge, plus
    side: float  # this fraction of the box's longer side
    least_agreement: float
    tied_side: float = 0.0  # the least `side` for a box whose score is saturated


NEIGHBOUR = 0.25  # of the longer side: wide enough for NMS to keep another box of the same object
SATURATED = 0.9999  # above this score, an object's boxes tie in fp32, and each runtime lets another of them win

TOLERANCES = {
    "fp32": Tolerance(score=0.01, pixels=0.25, side=0.0, least_agreement=0.9, tied_side=NEIGHBOUR),
    "fp16": Tolerance(score=0.2, pixels=1.0, side=0.05, least_agreement=0.6, tied_side=NEIGHBOUR),
    "int8": Tolerance(score=0.5, pixels=2.0, side=NEIGHBOUR, least_agreement=0.3),
}


def rows(outputs: Outputs, image: int) -> NDArray[np.float64]:
    """One image's rows before the score floor: [N, 6] as x1, y1, x2, y2, score, class."""
    table = np.column_stack([outputs.boxes[image], outputs.scores[image], outputs.classes[image]])
    return np.asarray(table[table[:, 4] != 0], np.float64)


def agreement(expected: NDArray[np.float64], actual: NDArray[np.float64], tolerance: Tolerance) -> float:
    """From 0 to 1. With no rows there is no evidence, which counts as 0."""
    if not (len(expected) and len(actual) and np.isfinite(actual).all()):
        return 0.0
    gaps = np.abs(expected[:, None] - actual[None])  # [N, M, 6]
    side = np.maximum(tolerance.side, tolerance.tied_side * (expected[:, 4:5] > SATURATED))
    reach = tolerance.pixels + side * (expected[:, 2:4] - expected[:, :2]).max(1, keepdims=True)
    paired = (
        (gaps[..., :4].max(2) <= reach) & (gaps[..., 4] <= tolerance.score * expected[:, 4:5]) & (gaps[..., 5] == 0)
    )
    found, explained = expected[:, 4] @ paired.any(1), actual[:, 4] @ paired.any(0)
    return float(min(found / expected[:, 4].sum(), explained / actual[:, 4].sum()))
