from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rdet2 import Detections
from rdet2.schema import Category
from rdet2_training.data.verify import LABEL, LabelledImage
from rdet2_training.evaluation import evaluate

CLASSES = [Category(id=id_, name=str(id_)) for id_ in (0, 7, 1000)]


def image(*labels):
    return LabelledImage(Path(), (500, 500), np.array(list(labels), LABEL))


def detections(boxes, scores, positions):
    boxes, ids = np.array(boxes, np.float32).reshape(-1, 4), [CLASSES[position].id for position in positions]
    return Detections(boxes, np.array(scores, np.float32), np.array(ids), [str(id_) for id_ in ids], 500, 500)


def test_ap_equals_pycocotools():
    random, images, found, truths, guesses = np.random.default_rng(0), [], [], [], []
    for index in range(30):
        corners, sides = random.uniform(0, 300, (8, 2)), np.exp(random.uniform(2.5, 5.3, (8, 1))).repeat(2, 1)
        boxes, classes, crowds = (
            np.hstack([corners, corners + sides]),
            random.integers(3, size=8),
            random.random(8) < 0.1,
        )
        images.append(image(*zip(boxes, classes, sides.prod(1), crowds, [False] * 8, strict=True)))
        picks = random.integers(8, size=14)
        noisy = boxes[picks] + random.normal(0, 0.06, (14, 4)) * sides[picks, :1]
        found.append(detections(noisy, random.random(14), np.where(random.random(14) < 0.8, classes[picks], 0)))
        for box, position, area, crowd, _ in images[-1].labels.tolist():
            common = {"image_id": index, "category_id": CLASSES[position].id, "bbox": [*box[:2], *box[2:] - box[:2]]}
            truths.append({"id": len(truths) + 1, "area": area, "iscrowd": crowd, **common})
        for box, score, id_ in zip(found[-1].boxes, found[-1].scores, found[-1].class_ids, strict=True):
            guesses.append(
                {"image_id": index, "category_id": id_, "bbox": [*box[:2], *box[2:] - box[:2]], "score": score}
            )

    oracle = COCO()
    categories = [category.model_dump() for category in CLASSES]
    oracle.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(30)],
        "categories": categories,
        "annotations": truths,
    }
    oracle.createIndex()
    evaluator = COCOeval(oracle, oracle.loadRes(guesses), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()

    scores = evaluate(images, CLASSES, found)
    assert 0.1 < scores.ap < 0.9
    assert list(scores.model_dump().values())[:6] == pytest.approx(evaluator.stats[:6], abs=1e-9)


def test_no_detections_score_zero():
    scores = evaluate([image(([0, 0, 9, 9], 1, 81, False, False))], CLASSES, [detections([], [], [])])
    assert (scores.ap, scores.ap_large, scores.per_class) == (0, None, {"0": None, "7": 0, "1000": None})


@pytest.mark.parametrize("count", [1, 2])
def test_a_difficult_object_is_neither_a_miss_nor_a_false_alarm(count):
    easy, difficult = [0, 0, 50, 50], [100, 100, 150, 150]
    labelled = image((easy, 0, 2500, False, False), (difficult, 0, 2500, False, True))
    found = detections([easy, difficult][:count], [0.5, 0.9][:count], [0] * count)
    assert evaluate([labelled], CLASSES, [found]).ap == pytest.approx(1)
