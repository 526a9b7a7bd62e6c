"""A labelled data set, whatever format it was saved in."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rdet2.errors import Rdet2Error
from rdet2.schema import Category
from rdet2_training.data import coco, voc, yolo
from rdet2_training.data.folder import SPLIT_WORDS, Folder
from rdet2_training.data.listing import Listing, Problem
from rdet2_training.data.verify import LabelledImage, verify

HELD_OUT = 0.15


@dataclass(frozen=True)
class Dataset:
    format: str
    classes: list[Category]
    splits: dict[str, list[LabelledImage]]  # of train, val and test
    problems: list[Problem]
    notes: list[str]

    def split(self, name: str) -> list[LabelledImage]:
        if images := self.splits.get(SPLIT_WORDS.get(name, name)):
            return images
        raise Rdet2Error(f"the data has no {name} split, only {', '.join(self.splits)}")

    def summary(self) -> dict[str, Any]:
        """The JSON of `rdet2 check`."""
        return {
            "format": self.format,
            "classes": [category.name for category in self.classes],
            "splits": {
                name: {"images": len(images), "boxes": sum(len(image.labels) for image in images)}
                for name, images in self.splits.items()
            },
            "problems": [{"file": str(file), "message": message} for file, message in self.problems],
            "notes": self.notes,
        }


def read_dataset(path: Path) -> Dataset:
    """`path` is the folder as downloaded, its `data.yaml`, or one COCO JSON file."""
    listing = _list(path)
    positions = {category.name: position for position, category in enumerate(listing.classes)}
    splits, problems, notes = {}, listing.problems, []
    with ThreadPoolExecutor() as pool:
        for name in ("train", "val", "test"):
            checked = list(pool.map(partial(verify, classes=positions), listing.splits.get(name, [])))
            problems += [problem for _, found in checked for problem in found]
            if images := [image for image, _ in checked if image]:
                splits[name] = images
    if not splits or not listing.classes:
        cause = f"; {problems[0].file}: {problems[0].message}" if problems else ""
        raise Rdet2Error(f"{path} looks like {listing.format.upper()} data, but has no usable labelled image{cause}")

    train = splits.get("train", [])
    training_files = {image.path for image in train}
    if repeated := sum(image.path in training_files for image in splits.get("val", [])):
        notes.append(f"{repeated} val images are also train images, so the val scores flatter the model")
    if "val" not in splits and len(train) > 1:
        splits["train"], splits["val"] = _hold_out(train)
        notes.append(f"no val split: {len(splits['val'])} of the {len(train)} train images are held out as one")
    return Dataset(listing.format, listing.classes, splits, problems, notes)


def _list(path: Path) -> Listing:
    if not path.exists():
        raise Rdet2Error(f"{path} does not exist")
    path, listing = path.absolute(), None
    if path.is_dir():
        folder = Folder(path)
        listing = yolo.read(folder) if folder.with_suffix(".yaml", ".yml") else None
        listing = listing or coco.read(folder) or voc.read(folder) or yolo.read(folder)
    elif path.suffix.lower() in (".yaml", ".yml"):
        listing = yolo.read(Folder(path.parent), only=path)
    elif path.suffix.lower() == ".json":
        folder = Folder(path.parent)
        listing = coco.read(folder if folder.images else Folder(path.parent.parent), only=path)
    if listing is None:
        raise Rdet2Error(
            f"no labels found in {path}: expected a folder with COCO JSON, Pascal VOC XML, "
            "or YOLO text files and a data.yaml or classes.txt"
        )
    return listing


def _hold_out(images: Sequence[LabelledImage]) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """By a hash of the name, so that `train` and `eval` agree, on any machine and under any seed."""
    shuffled = sorted(images, key=lambda image: hashlib.sha256(bytes(Path(image.path.name))).digest())
    count = max(1, round(HELD_OUT * len(images)))
    return shuffled[count:], shuffled[:count]
