"""COCO JSON."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from rdet2.errors import Rdet2Error
from rdet2.schema import Category
from rdet2_training.data.folder import Folder, any_path
from rdet2_training.data.listing import Entry, Label, Listing

OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")  # beside COCO's instances_*


def read(folder: Folder, only: Path | None = None) -> Listing | None:
    listing = Listing("coco")
    files = [only] if only else [file for file in folder.with_suffix(".json") if not file.name.startswith(OTHER_TASKS)]
    splits = {file: folder.split_of(file) for file in files}
    documents = {}
    for file in sorted(files, key=lambda file: splits[file] != "train"):  # the training file's ids come first
        try:
            document = json.loads(file.read_bytes())
        except ValueError as error:
            raise Rdet2Error(f"{file} is not valid JSON: {error}") from error
        if isinstance(document, dict) and {"images", "categories"} <= document.keys():
            documents[file] = document

    for file, document in documents.items():
        if splits[file] is None and any(splits[other] == "train" for other in documents):
            listing.report(file, "left out: its name and folder do not say whether it is train, val or test")
            continue
        try:
            _read_document(document, file, splits[file] or "train", folder, listing)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise Rdet2Error(f"{file} is not COCO detection JSON: {error!r}") from error
    listing.classes.sort(key=lambda category: category.id)
    return listing if documents else None


def _read_document(document: dict[str, Any], file: Path, split: str, folder: Folder, listing: Listing) -> None:
    annotations = document.get("annotations") or []
    names = _read_categories(document["categories"], {_key(each.get("category_id")) for each in annotations}, listing)

    labels = defaultdict(list)
    for annotation in annotations:
        try:
            x, y, width, height = map(float, annotation["bbox"])
            name, area = names[_key(annotation["category_id"])], float(annotation.get("area") or 0) or None
            label = Label(name, (x, y, x + width, y + height), bool(int(annotation.get("iscrowd") or 0)), area=area)
            labels[_key(annotation["image_id"])].append(label)
        except (KeyError, TypeError, ValueError):
            listing.report(file, f"annotation {annotation.get('id')} lacks a known category, an image or a bbox")

    if len({_key(image["id"]) for image in document["images"]}) < len(document["images"]):
        raise Rdet2Error(f"{file} gives two images the same id, so their boxes cannot be told apart")
    for image in document["images"]:
        own = labels.pop(_key(image["id"]), [])
        if path := folder.find_image(any_path(image["file_name"]), file, split):
            size = float(image.get("width") or 0), float(image.get("height") or 0)
            key = _key(image["id"])
            listing.add(split, Entry(path, file, own, size, id=int(key) if key.isdecimal() else None))
        else:
            listing.report(file, f"image {image['file_name']} not found; left out, with its {len(own)} boxes")
    for image_id, orphans in labels.items():
        listing.report(file, f"{len(orphans)} boxes belong to image {image_id}, which the file does not list")


def _read_categories(categories: list[dict[str, Any]], used: set[str], listing: Listing) -> dict[str, str]:
    """This file's names by id. Files are joined by name, since each may number its classes differently."""
    names = {}
    for category in categories:
        id_, name = int(category["id"]), str(category["name"]).strip()
        is_parent = any(other is not category and other.get("supercategory") == name for other in categories)
        if id_ == 0 and is_parent and "0" not in used:  # Roboflow's heading for all the classes
            continue
        names[str(id_)] = name
        if all(known.name != name for known in listing.classes):
            taken = {known.id for known in listing.classes}
            listing.classes.append(Category(id=max(taken) + 1 if id_ in taken else id_, name=name))
    return names


def _key(id_: object) -> str:
    """7, 7.0 and "7" are one id: tables turn whole numbers into floats or text."""
    return str(id_).removesuffix(".0")
