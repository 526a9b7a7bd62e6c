"""CVAT for images: one XML file for a whole task or project."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from rdet2.errors import Rdet2Error
from rdet2_training.data.folder import Folder, any_path, split_in
from rdet2_training.data.formats.fields import MALFORMED, NOT_FOUND, class_name, expecting
from rdet2_training.data.formats.voc import documents
from rdet2_training.data.listing import Box, Entry, Label, Listing, around, rotated


def read(folder: Folder, only: Path | None) -> Listing | None:
    listing, found = Listing("cvat"), False
    for file, root in documents([only] if only else folder.with_suffix(".xml"), "annotations", listing):
        found = True
        if root.find("track") is not None:
            raise Rdet2Error(f"{file} is CVAT for video: export it as CVAT for images, which splits tracks by frame")
        for name in root.iterfind("meta/*/labels/label/name"):
            listing.add_class(class_name(name.text or ""))
        with expecting("CVAT for images XML", file):
            for image in root.iterfind("image"):
                _read_image(image, file, folder, listing)
    listing.add_classes_in_use()
    return listing if found else None


def _read_image(image: Element, file: Path, folder: Folder, listing: Listing) -> None:
    name, labels = image.attrib["name"], []
    for shape in image:
        try:
            if shape.tag != "tag":  # a tag describes the whole image
                labels.append(Label(class_name(shape.attrib["label"]), _box(shape)))
        except MALFORMED:
            listing.report(file, f"a {shape.tag} of {name} left out: not a whole box, polygon, ellipse or mask", lost=1)
    split = split_in([image.get("subset", "")]) or folder.split_of(file) or "train"
    if path := folder.find_image(any_path(name), file, split):
        listing.add(split, Entry(path, file, labels, (float(image.get("width", 0)), float(image.get("height", 0)))))
    else:
        listing.leave_out(file, f"image {name} {NOT_FOUND}", len(labels))


def _box(shape: Element) -> Box:
    def numbers(*names: str) -> Box:
        return tuple(float(shape.attrib[name]) for name in names)

    degrees = float(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            return rotated(numbers("xtl", "ytl", "xbr", "ybr"), degrees)
        case "polygon":
            values = [float(value) for value in shape.attrib["points"].replace(";", ",").split(",")]
            return around(values[::2], values[1::2])
        case "ellipse":
            x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
            cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
            return x - dx, y - dy, x + dx, y + dy
        case "mask":
            x, y, width, height = numbers("left", "top", "width", "height")
            return x, y, x + width, y + height
    raise ValueError(shape.tag)
