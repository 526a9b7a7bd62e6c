import json
import shutil

import numpy as np
import pytest
from PIL import Image

import scenes
import tiny
from rdet2 import Rdet2Error
from rdet2_training.data.batches import Batches
from rdet2_training.data.dataset import read_dataset

WRITERS = {"coco": scenes.write_coco, "voc": scenes.write_voc, "yolo": scenes.write_yolo}
COCO, XML, LABELS = "annotations/instances_train.json", "Annotations/train0.xml", "train/labels/train0.txt"


def contents(dataset):
    """Each split's objects, free of file names and of class order."""
    return {
        split: sorted(
            [(dataset.classes[row["class"]].name, row["box"].round(1).tolist()) for row in image.labels]
            for image in images
        )
        for split, images in dataset.splits.items()
    }


CLEAN = {
    "train": sorted(scenes.scene(seed)[1] for seed in range(3)),
    "val": sorted(scenes.scene(seed)[1] for seed in (3, 4)),
}


def rewrite(name, change):
    return lambda root: (root / name).write_bytes(change((root / name).read_text()).encode())


def edit_json(change):
    def apply(text):
        change(document := json.loads(text))
        return json.dumps(document)

    return rewrite(COCO, apply)


def move(*pairs):
    return lambda root: [(root / old).rename(root / new) for old, new in pairs]


def as_roboflow_coco(root):
    for split, folder in (("train", "train"), ("val", "valid")):
        document = json.loads((root / f"annotations/instances_{split}.json").read_text())
        for category in document["categories"]:
            category.update(id=category["id"] + 1, supercategory="shapes")
        for annotation in document["annotations"]:
            annotation["category_id"] += 1
        document["categories"].insert(0, {"id": 0, "name": "shapes", "supercategory": "none"})
        ((root / split).rename(root / folder) / "_annotations.coco.json").write_text(json.dumps(document))
    shutil.rmtree(root / "annotations")


def as_classes_txt(root):
    (root / "data.yaml").unlink()
    (root / "classes.txt").write_bytes(b"\xef\xbb\xbfdisc\r\nblock\r\nwedge\r\n\r\n")


def as_list_files(root):
    for split in ("train", "val"):
        lines = [f"data/{split}/images/{image.name}\n" for image in (root / split / "images").iterdir()]
        (root / f"{split}.txt").write_text("".join(lines))
    (root / "data.yaml").write_text("train: train.txt\nval: [val.txt]\ntest:\nnames: {2: wedge, 0: disc, 1: block}")


def as_polygons(text):
    rows = [[float(value) for value in line.split()] for line in text.splitlines()]
    return "\n".join(f"{c} {x - w / 2} {y - h / 2} {x + w / 2} {y} {x} {y + h / 2}" for c, x, y, w, h in rows)


def add_mac_litter(root):
    (root / "__MACOSX").mkdir()
    for name in ("__MACOSX/train0.png", "train/images/._train0.png", "train/labels/._train0.txt"):
        (root / name).write_bytes(b"\0\5\x16\7")


SAVED_AS = {
    "coco": ("coco", lambda _: None),
    "coco, Roboflow": ("coco", as_roboflow_coco),
    "coco, BOM": ("coco", rewrite(COCO, lambda text: "\ufeff" + text)),
    "coco, stale Windows paths": (
        "coco",
        rewrite(COCO, lambda text: text.replace('e": "train', 'e": "C:\\\\old\\\\train')),
    ),
    "coco, ids as text": (
        "coco",
        edit_json(lambda d: [a.update(image_id=str(a["image_id"])) for a in d["annotations"]]),
    ),
    "coco, ids as floats": (
        "coco",
        edit_json(lambda d: [a.update(category_id=a["category_id"] * 1.0) for a in d["annotations"]]),
    ),
    "coco, padded name": ("coco", rewrite(COCO, lambda text: text.replace('"disc"', '" disc "'))),
    "coco, upper case": ("coco", move(("train/train0.png", "train/TRAIN0.PNG"))),
    "voc": ("voc", lambda _: None),
    "voc, wrong filename": ("voc", rewrite(XML, lambda text: text.replace("train0.png", "train1.png"))),
    "voc, floats": ("voc", rewrite(XML, lambda text: text.replace("</xm", ".0 </xm"))),
    "voc, size of zero": ("voc", rewrite(XML, lambda text: text.replace("<width>128", "<width>0"))),
    "yolo": ("yolo", lambda _: None),
    "yolo, classes.txt": ("yolo", as_classes_txt),
    "yolo, list files": ("yolo", as_list_files),
    "yolo, polygons": ("yolo", rewrite(LABELS, as_polygons)),
    "yolo, BOM, CRLF, tabs": (
        "yolo",
        rewrite(LABELS, lambda text: "\ufeff" + text.replace(" ", "\t").replace("\n", "\r\n\r\n")),
    ),
    "yolo, stale paths": ("yolo", rewrite("data.yaml", lambda text: text.replace("../", "D:\\sets\\v2\\"))),
    "yolo, accents": (
        "yolo",
        move(("train/images/train0.png", "train/images/é à.v2.PNG"), (LABELS, "train/labels/é à.v2.txt")),
    ),
    "yolo, from a Mac": ("yolo", add_mac_litter),
}


@pytest.mark.parametrize(("kind", "change"), SAVED_AS.values(), ids=SAVED_AS)
def test_data_as_people_save_it_reads_like_clean_data(tmp_path, kind, change):
    change(WRITERS[kind](tmp_path, train=3, val=2))
    dataset = read_dataset(tmp_path)
    assert (dataset.format, dataset.problems, len(dataset.classes)) == (kind, [], 3)
    assert contents(dataset) == CLEAN


def add_row(row):
    return rewrite(LABELS, lambda text: f"{text}{row}\n")


FAULTS = {  # format, change, the file blamed, the cause, images left in train
    "zero size": ("yolo", add_row("0 0.5 0.5 0 0.1"), LABELS, "has no area", 3),
    "inverted": ("yolo", add_row("0 0.5 0.5 -0.1 0.1"), LABELS, "is inverted", 3),
    "nan": ("yolo", add_row("0 nan 0.5 0.1 0.1"), LABELS, "not finite", 3),
    "outside": ("yolo", add_row("0 1.3 0.5 0.1 0.1"), LABELS, "outside the image", 3),
    "unknown class": ("yolo", add_row("9 0.5 0.5 0.1 0.1"), LABELS, "class 9 has no name", 3),
    "pixels": ("yolo", add_row("0 50 50 10 10"), LABELS, "in pixels", 2),
    "decimal commas": ("yolo", add_row("0 0,5 0,5 0,1 0,1"), LABELS, "is not `class x y", 2),
    "cut image": (
        "voc",
        lambda root: (p := root / "JPEGImages/train0.png").write_bytes(p.read_bytes()[:900]),
        "JPEGImages/train0.png",
        "truncated",
        2,
    ),
    "broken xml": ("voc", rewrite(XML, lambda text: text[:-5]), XML, "not valid XML", 2),
    "other shape": ("voc", rewrite(XML, lambda text: text.replace(">128<", ">500<")), XML, "labelled at 500×96", 2),
    "no image": ("coco", lambda root: (root / "train/train0.png").unlink(), COCO, "train0.png not found", 2),
    "namesake in val": ("coco", move(("train/train0.png", "val/train0.png")), COCO, "train0.png not found", 2),
    "no category": ("coco", edit_json(lambda d: d["annotations"][0].update(category_id=5)), COCO, "annotation 0", 3),
}


@pytest.mark.parametrize(("kind", "change", "file", "cause", "left"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_reported_by_file(tmp_path, kind, change, file, cause, left):
    change(WRITERS[kind](tmp_path, train=3, val=2))
    dataset = read_dataset(tmp_path)
    (problem,) = dataset.problems
    assert (problem.file, len(dataset.splits["train"])) == (tmp_path / file, left)
    assert cause in problem.message


def test_rounding_past_the_edge_and_a_missing_label_file_are_no_faults(tmp_path):
    (scenes.write_yolo(tmp_path, train=2, val=1) / LABELS).write_text("0.0 0.5 0.5 1.0004 1.0004")
    (tmp_path / "train/labels/train1.txt").unlink()
    dataset = read_dataset(tmp_path / "data.yaml")
    assert (contents(dataset)["train"], dataset.problems) == ([[], [("disc", [0, 0, 128, 96])]], [])


def test_labels_made_before_exif_rotation_follow_the_image(tmp_path):
    scenes.write_voc(tmp_path, train=1, val=1)
    (exif := Image.Exif())[0x0112] = 6
    scenes.scene(0)[0].save(tmp_path / "JPEGImages/train0.png", exif=exif)
    x1, y1, x2, y2 = scenes.scene(0)[1][0][1]
    assert contents(read_dataset(tmp_path))["train"][0][0][1] == [96 - y2, x1, 96 - y1, x2]


def test_class_ids_are_those_of_the_data(tmp_path):
    dataset = read_dataset(scenes.write_coco(tmp_path, train=2, val=2))
    assert {category.id: category.name for category in dataset.classes} == scenes.CLASSES


def test_coco_test_dev_has_ids_and_no_labels(tmp_path):
    document = json.loads((scenes.write_coco(tmp_path, test=3) / "annotations/instances_test.json").read_text())
    images = [image | {"id": 40 + image["id"]} for image in document["images"][1:]]
    file = tmp_path / "annotations/image_info_test-dev2017.json"
    file.write_text(json.dumps({"images": images, "categories": document["categories"]}))
    found = [(image.id, image.path.name, len(image.labels)) for image in read_dataset(file).split("test")]
    assert found == [(41, "test1.png", 0), (42, "test2.png", 0)]


def test_with_no_val_split_one_is_held_out_the_same_wherever_the_data_is(tmp_path):
    first = read_dataset(scenes.write_coco(tmp_path / "a", train=20))
    second = read_dataset(shutil.copytree(tmp_path / "a", tmp_path / "b") / COCO)
    assert [len(first.splits[name]) for name in ("train", "val")] == [17, 3]
    assert contents(first) == contents(second)
    assert "held out" in first.notes[0]


def test_a_folder_with_no_labels_says_what_is_expected(tmp_path):
    with pytest.raises(Rdet2Error, match="COCO JSON, Pascal VOC XML"):
        read_dataset(tmp_path)


def test_augmented_boxes_still_frame_their_objects(tmp_path):
    dataset = read_dataset(scenes.write_coco(tmp_path, train=16, val=1))
    batches, checked = Batches(dataset.split("train"), tiny.recipe("two-stage", "train.augment.colour=0")), 0
    for batch in map(batches.__getitem__, range(8)):
        for pixels, boxes, classes in zip(batch.inputs[0], *batch.targets, strict=True):
            for x1, y1, x2, y2 in boxes[classes == 0].round().int().tolist():
                colour = pixels[y1:y2, x1:x2].float().mean((0, 1))
                np.testing.assert_allclose(colour, scenes.COLOURS["block"], atol=12)
                checked += 1
    assert checked > 5
