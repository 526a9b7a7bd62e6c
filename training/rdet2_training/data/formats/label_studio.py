"""Label Studio's own JSON: a list of tasks, with regions in per cent of the image."""

from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from rdet2.images import SUFFIXES
from rdet2_training.data.folder import Folder, any_path, read_json
from rdet2_training.data.formats.fields import MALFORMED, NOT_FOUND, class_name, expecting, is_list_of
from rdet2_training.data.listing import Entry, Label, Listing, around, rotated


def read(folder: Folder, only: Path | None) -> Listing | None:
    listing, found = Listing("label-studio"), False
    for file in [only] if only else folder.with_suffix(".json"):
        if is_list_of(tasks := read_json(file), "data", "annotations"):
            found = True
            with expecting("a Label Studio export", file):
                for task in tasks:
                    _read_task(task, file, folder, listing)
    listing.add_classes_in_use()
    return listing if found else None


def _read_task(task: dict[str, Any], file: Path, folder: Folder, listing: Listing) -> None:
    annotations = [_regions(each) for each in task["annotations"] if not each.get("was_cancelled")]
    if not annotations:  # skipped or not yet labelled, which is not background
        return
    name, labels, split = _image_name(task["data"]), [], folder.split_of(file) or "train"
    for earlier in annotations[:-1]:
        listing.leave_out(file, f"an annotation of {name} is followed by another", len(earlier))
    for region in annotations[-1]:
        try:
            labels.append(_label(region))
        except MALFORMED:
            listing.report(file, f"a region of {name} left out: not a rectangle or polygon with one label", lost=1)
    if path := folder.find_image(any_path(name), file, split):
        listing.add(split, Entry(path, file, labels, relative=True))
    else:
        listing.leave_out(file, f"image {name} {NOT_FOUND}", len(labels))


def _image_name(data: dict[str, Any]) -> str:
    """The project names the field. It holds an upload's path, an address, or /data/local-files/?d=PATH."""
    addresses = [urlsplit(value) for value in data.values() if isinstance(value, str)]
    names = [parse_qs(address.query).get("d", [address.path])[0] for address in addresses]
    return next((name for name in names if any_path(name).suffix.lower() in SUFFIXES), str(data.get("image")))


def _regions(annotation: dict[str, Any]) -> list[dict[str, Any]]:
    """A shape and its label may be two results with one id. Choices and relations have no place in the image."""
    regions: dict[object, dict[str, Any]] = {}
    for index, result in enumerate(annotation["result"]):
        regions.setdefault(result.get("id", index), {}).update(result | result.get("value", {}))
    return [region for region in regions.values() if {"x", "points", "rle"} & region.keys()]


def _label(region: dict[str, Any]) -> Label:
    (name,) = region.get("rectanglelabels") or region.get("polygonlabels") or region["labels"]
    if "points" in region:
        box = around(*zip(*region["points"], strict=True))
    else:  # rotation is in pixels, about the top left corner
        aspect = region.get("original_width", 1) / region.get("original_height", 1)
        x, y, width, height = region["x"] * aspect, region["y"], region["width"] * aspect, region["height"]
        x1, y1, x2, y2 = rotated((x, y, x + width, y + height), region.get("rotation") or 0, (x, y))
        box = x1 / aspect, y1, x2 / aspect, y2
    return Label(class_name(name), tuple(value / 100 for value in box))
