"""COCO average precision, computed by faster-coco-eval."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from rdet2.detections import Detections
from rdet2.errors import Rdet2Error
from rdet2.schema import Category, Frozen
from rdet2_training.data.verify import LabelledImage


class Scores(Frozen):
    """Fractions. None where the split has no such object."""

    ap: float
    ap50: float
    ap75: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    per_class: dict[str, float | None]


def evaluate(images: Sequence[LabelledImage], classes: Sequence[Category], found: Iterable[Detections]) -> Scores:
    """Score each image's detections. Model and data are joined by class name."""
    positions = {category.name: position for position, category in enumerate(classes)}
    truths, guesses = [], []
    for index, (image, detections) in enumerate(zip(images, found, strict=True)):
        for box, position, area, crowd, difficult in image.labels.tolist():
            # An area outside every range gives VOC's `difficult`: neither a miss nor a false alarm.
            truths.append(_annotation(index, position, box, area=-1 if difficult else area, iscrowd=int(crowd)))
        for box, score, label in zip(detections.boxes, detections.scores.tolist(), detections.labels, strict=True):
            if label in positions:
                guesses.append(_annotation(index, positions[label], box, score=score))
    if not truths:
        raise Rdet2Error("the split to score has no labelled boxes")

    evaluator = COCOeval_faster(
        _index(truths, len(images), len(classes)),
        _index(guesses, len(images), len(classes)),
        "bbox",
        print_function=lambda *_: None,
    )
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., -1]  # [IoU, recall, class, size] at 100 detections an image
    return Scores(
        ap=_mean(precision[..., 0]) or 0.0,
        ap50=_mean(precision[0, ..., 0]) or 0.0,
        ap75=_mean(precision[5, ..., 0]) or 0.0,
        ap_small=_mean(precision[..., 1]),
        ap_medium=_mean(precision[..., 2]),
        ap_large=_mean(precision[..., 3]),
        per_class={name: _mean(precision[:, :, position, 0]) for name, position in positions.items()},
    )


def _annotation(image: int, position: int, box: NDArray[np.float32], **more: float) -> dict[str, Any]:
    x1, y1, x2, y2 = box.tolist()
    fields = {"image_id": image, "category_id": position, "bbox": [x1, y1, x2 - x1, y2 - y1]}
    return fields | {"area": (x2 - x1) * (y2 - y1), "iscrowd": 0} | more


def _index(annotations: list[dict[str, Any]], images: int, classes: int) -> Any:
    return COCO(
        {
            "images": [{"id": index} for index in range(images)],
            "categories": [{"id": position} for position in range(classes)],
            "annotations": [each | {"id": id_} for id_, each in enumerate(annotations, 1)],  # id 0 means "unmatched"
        }
    )


def _mean(precision: NDArray[np.float64]) -> float | None:
    defined = precision[precision > -1]
    return float(defined.mean()) if defined.size else None
