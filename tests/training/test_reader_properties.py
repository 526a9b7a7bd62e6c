import json
import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelled import WRITERS
from rdet2 import Rdet2Error
from rdet2_training.data.dataset import read_dataset

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)
WIDTH, HEIGHT = 128, 96
EDGE = st.integers(-80, 280).map(lambda halves: halves / 2) | st.sampled_from([math.nan, math.inf])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)
FILES = [
    ("coco", "annotations/instances_train.json"),
    ("voc", "Annotations/train0.xml"),
    ("voc", "ImageSets/Main/train.txt"),
    ("yolo", "train/labels/train0.txt"),
    ("yolo", "data.yaml"),
]


def save_boxes(root, kind, boxes):
    if kind == "coco":
        document = json.loads((file := root / FILES[0][1]).read_text())
        bboxes = [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in boxes]
        document["annotations"] = [{"image_id": 0, "category_id": 7, "bbox": bbox} for bbox in bboxes]
        file.write_text(json.dumps(document))
    elif kind == "voc":
        edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        item = f"<object><name>disc</name><bndbox>{edges}</bndbox></object>"
        (root / FILES[1][1]).write_text(f"<annotation>{''.join(item.format(*box) for box in boxes)}</annotation>")
    else:
        corners = np.reshape(boxes, (-1, 2, 2)) / (WIDTH, HEIGHT)
        with np.errstate(invalid="ignore"):
            rows = np.hstack([np.zeros((len(boxes), 1)), corners.mean(1), corners[:, 1] - corners[:, 0]])
        np.savetxt(root / FILES[3][1], rows)


def read_or_refuse(root):
    """Whatever is read must be fit to train on, and a refusal must be one line that names a file."""
    try:
        dataset = read_dataset(root)
    except Rdet2Error as error:
        assert str(root) in str(error) and "\n" not in str(error)
        return
    for image in (image for split in dataset.splits.values() for image in split):
        low, high = image.labels["box"][:, :2], image.labels["box"][:, 2:]
        assert ((low >= 0) & (low < high) & (high <= image.size)).all()
        assert (image.labels["area"] > 0).all() and (image.labels["class"] < len(dataset.classes)).all()


@pytest.mark.parametrize("kind", WRITERS)
@SEEDED
@given(st.lists(st.tuples(EDGE, EDGE, EDGE, EDGE), max_size=12))
def test_every_box_is_kept_as_far_as_it_shows_or_counted_as_left_out(kind, boxes):
    if kind == "yolo":  # a side longer than this is taken for pixels
        boxes = [box for box in boxes if not (box[2] - box[0] > 1.5 * WIDTH or box[3] - box[1] > 1.5 * HEIGHT)]
        boxes = [box for box in boxes if math.inf not in box]
    cut = [(max(x1, 0), max(y1, 0), min(x2, WIDTH), min(y2, HEIGHT)) for x1, y1, x2, y2 in boxes]
    expected = [
        shown
        for box, shown in zip(boxes, cut, strict=True)
        if math.isfinite(sum(box)) and shown[0] < shown[2] and shown[1] < shown[3]
    ]
    with tempfile.TemporaryDirectory() as scratch:
        save_boxes(WRITERS[kind](Path(scratch), train=1, val=1), kind, boxes)
        dataset = read_dataset(Path(scratch))
    np.testing.assert_allclose(dataset.split("train")[0].labels["box"], np.reshape(expected, (-1, 4)), atol=1e-4)
    assert len(dataset.problems) >= dataset.boxes_left_out == len(boxes) - len(expected)


@pytest.mark.parametrize(("kind", "name"), FILES)
@SEEDED
@given(st.integers(0, 999), st.integers(0, 9), st.text('019.-e ,:"[]{}<>/\\\n\0é*&', max_size=4))
def test_a_slip_of_the_keyboard_never_crashes_a_reader(kind, name, place, deleted, typed):
    with tempfile.TemporaryDirectory() as scratch:
        text = (file := WRITERS[kind](Path(scratch), train=2, val=1) / name).read_text()
        place %= len(text)
        file.write_text(text[:place] + typed + text[place + deleted :], "utf-8")
        read_or_refuse(Path(scratch))


@pytest.mark.parametrize("section", ["images", "annotations", "categories"])
@SEEDED
@given(st.data(), JUNK)
def test_a_coco_field_of_any_type_never_crashes_the_reader(section, data, junk):
    with tempfile.TemporaryDirectory() as scratch:
        document = json.loads((file := WRITERS["coco"](Path(scratch), train=2, val=1) / FILES[0][1]).read_text())
        record = document[section][0]
        record[data.draw(st.sampled_from([*record, "area", "iscrowd", "attributes", "supercategory"]))] = junk
        file.write_text(json.dumps(document))
        read_or_refuse(Path(scratch))
