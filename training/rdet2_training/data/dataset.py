"""A labelled data set, whatever format it was saved in."""

import gc
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rdet2.errors import Rdet2Error
from rdet2.schema import Category
from rdet2_training.data.folder import SPLIT_WORDS, Folder
from rdet2_training.data.formats import coco, createml, cvat, label_studio, voc, yolo
from rdet2_training.data.listing import Listing, Problem
from rdet2_training.data.split import Split
from rdet2_training.data.verify import LabelledImage, verify

HELD_OUT = 0.15
MOST_DECODED = 10_000  # images in a split. A count, not a time, so that all of a run's processes keep the same ones

# In order of preference, each with the endings of the files that may be given to it alone.
READERS: dict[Callable[[Folder, Path | None], Listing | None], tuple[str, ...]] = {
    yolo.read: (".yaml", ".yml"),
    coco.read: (".json",),
    voc.read: (),
    yolo.read_without_yaml: (),
    cvat.read: (".xml",),
    label_studio.read: (".json",),
    createml.read: (".json",),
}


@dataclass(frozen=True)
class Dataset:
    format: str
    classes: list[Category]
    splits: dict[str, Split]  # of train, val and test
    problems: list[Problem]
    notes: list[str]
    boxes_left_out: int
    split_ids: dict[str, dict[str, int]]

    def split(self, name: str) -> Split:
        if images := self.splits.get(SPLIT_WORDS.get(name, name)):
            return images
        raise Rdet2Error(f"the data has no {name} split, only {', '.join(self.splits)}")

    def category_ids(self, split: str) -> dict[str, int]:
        """By class name, as that split's own file numbers them. `classes` follows the training file."""
        own = self.split_ids.get(SPLIT_WORDS.get(split, split), {})
        return {category.name: own.get(category.name, category.id) for category in self.classes}

    def summary(self) -> dict[str, Any]:
        """The JSON of `rdet2 check`."""
        return {
            "format": self.format,
            "classes": [category.name for category in self.classes],
            "splits": {name: {"images": len(split), "boxes": split.boxes} for name, split in self.splits.items()},
            "boxes_left_out": self.boxes_left_out,
            "problems": [{"file": str(file), "message": message} for file, message in self.problems],
            "notes": self.notes,
        }


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes millions of objects and no cycles, so searching for cycles is a tenth of its time wasted."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def read_dataset(path: Path, decode_all: bool = False) -> Dataset:
    """`path` is the folder as downloaded, or one YAML, JSON or XML file that describes the whole set."""
    listing, folder = _list(path)
    splits, notes = {}, [*(_unlabelled(listing, folder) if path.is_dir() else ())]
    for name in ("train", "val", "test"):
        entries = listing.splits.get(name, [])
        decode = decode_all or len(entries) <= MOST_DECODED
        if not decode:
            notes.append(f"only the headers of the {len(entries)} {name} images were read; `rdet2 check` decodes them")
        if images := verify(entries, listing, decode):
            splits[name] = images
    if not splits or not listing.ids:
        cause = "".join(f"; {file}: {message}" for file, message in listing.problems[:1])
        raise Rdet2Error(f"{path} looks like {listing.format.upper()} data, but has no usable labelled image{cause}")

    if background := [entry.image for entry in listing.entries if entry.source is entry.image]:
        notes.append(f"{len(background)} images have no label file, and count as background: {background[0]} is one")
    notes += [*_repeats(splits), *_near_namesakes(listing)]
    if "val" not in splits and len(train := splits.get("train", [])) > 1:
        splits["train"], splits["val"] = _hold_out(train)
        notes.append(f"no val split: {len(splits['val'])} of the {len(train)} train images are held out as one")
    packed = {name: Split.of(images) for name, images in splits.items()}
    return Dataset(
        listing.format, listing.classes, packed, listing.problems, notes, listing.boxes_left_out, listing.split_ids
    )


def _list(path: Path) -> tuple[Listing, Folder]:
    if not path.exists():
        raise Rdet2Error(f"{path} does not exist")
    path = path.absolute()
    only = None if path.is_dir() else path
    readers = [read for read, suffixes in READERS.items() if not only or only.suffix.lower() in suffixes]
    if readers:
        folder = Folder(path.parent if only else path)
        if only and not folder.images and readers != [yolo.read]:  # annotations/ lies beside the images
            folder = Folder(path.parent.parent)
        empty = None
        for listing in filter(None, (read(folder, only) for read in readers)):
            if listing.boxes_left_out or any(entry.labels for entry in listing.entries):
                return listing, folder
            empty = empty or listing  # a list of class names may lie beside labels in another format
        if empty:
            return empty, folder
    raise Rdet2Error(
        f"no labels found in {path}: expected a folder with COCO JSON, Pascal VOC XML, YOLO text files and a data.yaml "
        "or classes.txt, or an export in the format of CVAT, Label Studio or Create ML"
    )


def _unlabelled(listing: Listing, folder: Folder) -> Iterator[str]:
    """Images beside the listed ones. Those in other folders are masks, previews and the like."""
    listed = {entry.image.parts for entry in listing.entries}
    places = {parts[:-1] for parts in listed}
    if others := [image for image in folder.images if image.parts not in listed and image.parts[:-1] in places]:
        yield f"{len(others)} images are in no split, or have no usable labels, and are left out: {others[0]} is one"


def _repeats(splits: dict[str, list[LabelledImage]]) -> Iterator[str]:
    files = {name: {str(image.path) for image in images} for name, images in splits.items()}
    for name, images in splits.items():
        if repeated := len(images) - len(files[name]):
            yield f"{repeated} {name} images are listed more than once"
        if name != "train" and (shared := len(files[name] & files.get("train", set()))):
            yield f"{shared} {name} images are also train images, so the {name} scores flatter the model"


def _near_namesakes(listing: Listing) -> Iterator[str]:
    first: dict[str, str] = {}
    for name in listing.ids:
        if (other := first.setdefault(name.casefold(), name)) != name:
            yield f"{other} and {name} are two classes; if they are one, spell them alike"


def _hold_out(images: Sequence[LabelledImage]) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """By a hash of the name, so that `train` and `eval` agree, on any machine and under any seed."""
    shuffled = sorted(images, key=lambda image: hashlib.sha256(os.fsencode(image.path.name)).digest())
    count = max(1, round(HELD_OUT * len(images)))
    return shuffled[count:], shuffled[:count]
