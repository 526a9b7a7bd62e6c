"""COCO JSON."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from rdet2.errors import Rdet2Error
from rdet2_training.data.folder import Folder, any_path, read_json
from rdet2_training.data.formats.fields import MALFORMED, NOT_FOUND, class_name, expecting, is_set, number_or_zero
from rdet2_training.data.listing import Entry, Label, Listing, rotated

OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")  # beside COCO's instances_*


def read(folder: Folder, only: Path | None) -> Listing | None:
    listing, found, has_train = Listing("coco"), False, False
    files = [only] if only else [file for file in folder.with_suffix(".json") if not file.name.startswith(OTHER_TASKS)]
    for file in sorted(files, key=lambda file: folder.split_of(file) != "train"):  # the training file's ids come first
        document, split = read_json(file, _without_outlines), folder.split_of(file)
        if not isinstance(document, dict) or len({"images", "annotations", "categories"} & document.keys()) < 2:
            continue
        found, has_train = True, has_train or split == "train"
        with expecting("COCO detection JSON", file):
            if split is None and has_train:
                cause = "its name and folder do not say whether it is train, val or test"
                listing.leave_out(file, cause, len(document.get("annotations") or []))
            else:
                _read_document(document, file, split or "train", folder, listing)
    return listing if found else None


def _without_outlines(text: bytes) -> bytes:
    """Nine numbers in ten belong to polygons, which we do not use. Parsing them would take gigabytes."""
    return re.sub(rb'"segmentation": ?\[\[[-0-9., ]*\]', b'"segmentation":[[]', text)


def _read_document(document: dict[str, Any], file: Path, split: str, folder: Folder, listing: Listing) -> None:
    annotations = document.get("annotations") or []
    names = _read_categories(document["categories"], annotations, listing)
    listing.split_ids[split] = {name: id_ for id_, name in names.items() if isinstance(id_, int)}

    labels = defaultdict(list)
    for annotation in annotations:
        try:
            label = _label(annotation, names)
            labels[_key(annotation["image_id"])].append(label)
        except MALFORMED:
            cause = "it needs a known category, an image and a bbox of four numbers"
            listing.report(file, f"annotation {annotation.get('id')} left out: {cause}", lost=1)

    if len({_key(image["id"]) for image in document["images"]}) < len(document["images"]):
        raise Rdet2Error(f"{file} gives two images the same id, so their boxes cannot be told apart")
    for image in document["images"]:
        id_ = _key(image["id"])
        own = labels.pop(id_, [])
        if path := folder.find_image(any_path(image["file_name"]), file, split):
            size = number_or_zero(image.get("width")), number_or_zero(image.get("height"))
            listing.add(split, Entry(path, file, own, size, id=id_ if isinstance(id_, int) else None))
        else:
            listing.leave_out(file, f"image {image['file_name']} {NOT_FOUND}", len(own))
    for id_, orphans in labels.items():
        listing.leave_out(file, f"image {id_} is not among the file's images", len(orphans))


def _label(annotation: dict[str, Any], names: dict[int | str, str]) -> Label:
    x, y, width, height = map(float, annotation["bbox"])
    box: tuple[float, ...] = x, y, x + width, y + height
    if isinstance(attributes := annotation.get("attributes"), dict):  # CVAT's
        box = rotated(box, number_or_zero(attributes.get("rotation")))
    crowd, area = is_set(annotation.get("iscrowd")), number_or_zero(annotation.get("area"))
    return Label(names[_key(annotation["category_id"])], box, crowd, False, area)


def _read_categories(
    categories: list[dict[str, Any]], annotations: list[dict[str, Any]], listing: Listing
) -> dict[int | str, str]:
    """This file's names by id."""
    names: dict[int | str, str] = {}
    for category in categories:
        id_, name = int(_key(category["id"])), class_name(category["name"])
        is_parent = id_ == 0 and any(
            other is not category and other.get("supercategory") == category["name"] for other in categories
        )
        if is_parent and all(_key(each.get("category_id")) != 0 for each in annotations):
            continue  # Roboflow's heading for all the classes
        if names.setdefault(id_, name) != name:
            raise ValueError(f"categories {names[id_]!r} and {name!r} have the same id")
        listing.add_class(name, id_)
    return names


def _key(id_: object) -> int | str:
    """7, 7.0 and "7" are one id: tables turn whole numbers into floats or text."""
    if isinstance(id_, int):
        return id_
    text = str(id_).strip().removesuffix(".0")
    return int(text) if text.removeprefix("-").isdecimal() else text
