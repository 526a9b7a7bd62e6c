"""YOLO: one text file an image, with boxes as fractions of it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rdet2.errors import Rdet2Error
from rdet2.files import walk
from rdet2.images import SUFFIXES
from rdet2.schema import Category
from rdet2_training.data.folder import SPLIT_WORDS, Folder, any_path, read_lines
from rdet2_training.data.listing import Entry, Label, Listing

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
LARGEST_FRACTION = 1.5  # rounding and overhang pass 1 a little; pixels pass it by far


def read(folder: Folder, only: Path | None = None) -> Listing | None:
    settings, home = _settings([only] if only else folder.with_suffix(".yaml", ".yml")), folder.root
    if settings:
        file, fields = settings
        names, home = fields["names"], file.parent
    elif name_file := next((file for file in folder.files if file.name.lower() in NAME_FILES), None):
        file, fields, names = name_file, {}, list(filter(None, read_lines(name_file)))
    else:
        return None

    listing = Listing("yolo")
    try:
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        by_id = {int(id_): name for id_, name in numbered}
        listing.classes = [Category(id=id_, name=name) for id_, name in sorted(by_id.items())]
    except ValueError as error:
        raise Rdet2Error(f"{file}: `names` must be a list of names, or map class numbers to names") from error
    if isinstance(names, str) or len(set(by_id.values())) < len(by_id):
        raise Rdet2Error(f"{file}: `names` must be a list in which every class has a name of its own")

    images = [
        (SPLIT_WORDS[key], image)
        for key, places in fields.items()
        if key in SPLIT_WORDS
        for place in ([places] if isinstance(places, str) else places)
        if place not in ("", "null", "~")
        for image in _images_at(place, home, fields.get("path", ""), file, listing)
    ] or [(folder.split_of(image.parent) or "train", image) for image in folder.images]

    label_files = {file.with_suffix(""): file for file in folder.with_suffix(".txt")}
    for split, image in images:
        labels = _label_file(image, label_files)
        rows = _read_rows(labels, by_id, listing) if labels else []  # no label file: a background image
        if rows is not None:
            listing.add(split, Entry(image, labels or image, rows, relative=True))

    stems = {image.stem for image in folder.images}
    for file in label_files.values():
        if "labels" in file.parts[len(folder.root.parts) :] and file.stem not in stems and file.name not in NAME_FILES:
            listing.report(file, "left out: no image has this name")
    return listing


def _settings(files: list[Path]) -> tuple[Path, dict[str, Any]] | None:
    for file in sorted(files, key=lambda file: (len(file.parts), file.stem != "data")):
        try:
            fields = yaml.load(file.read_bytes(), yaml.BaseLoader)  # text only: `no` and `007` stay class names
        except yaml.YAMLError as error:
            raise Rdet2Error(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
        if isinstance(fields, dict) and "names" in fields:
            return file, fields
    return None


def _images_at(place: str, home: Path, base: str, file: Path, listing: Listing) -> Iterator[Path]:
    """The images that a path from `data.yaml` means: a folder, one image, or a text file of paths."""
    parts = any_path(place).parts
    # A copy of the data must not read the original, so look under `home` first, dropping stale leading folders.
    tails = [home.joinpath(*parts[skip:]) for skip in range(len(parts)) if parts[skip] != ".."][
        bool(any_path(place).anchor) :
    ]
    guesses = [*tails[:-1], home / base / place, home / place, *tails[-1:]]
    path = next((guess for guess in guesses if guess.exists()), None)
    if path is None:
        listing.report(file, f"{place} not found")
    elif path.is_dir():
        yield from sorted(image for image in walk(path) if image.suffix.lower() in SUFFIXES)
    elif path.suffix.lower() == ".txt":
        for line in filter(None, read_lines(path)):
            yield from _images_at(line, path.parent, base, path, listing)
    else:
        yield path


def _label_file(image: Path, known: dict[Path, Path]) -> Path | None:
    """In the `labels` folder that mirrors the innermost `images`, or beside the image."""
    parts = image.with_suffix("").parts
    mirrors = [
        Path(*parts[:at], "labels", *parts[at + 1 :]) for at, part in enumerate(parts) if part.lower() == "images"
    ]
    for stem in [*mirrors[-1:], Path(*parts)]:
        if (file := known.get(stem, stem.with_name(f"{stem.name}.txt"))).is_file():
            return file
    return None


def _read_rows(file: Path, names: dict[int, str], listing: Listing) -> list[Label] | None:
    """None if the file is unusable: its image is then left out, not taught as background."""
    labels = []
    for number, line in enumerate(read_lines(file), 1):
        if not line or line.startswith("#"):
            continue
        try:
            class_id, *values = map(float, line.split())
        except ValueError:
            values = []
        if len(values) in (4, 5):  # a fifth value is a model's score
            x, y, width, height = values[:4]
            box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon
            box = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
        else:
            listing.report(file, f"image left out: line {number} is not `class x y width height` or a polygon")
            return None
        if any(value > LARGEST_FRACTION for value in values):
            listing.report(file, f"image left out: line {number} is in pixels; YOLO takes fractions of the image")
            return None
        if class_id in names:
            labels.append(Label(names[int(class_id)], box))
        else:
            listing.report(file, f"line {number} left out: class {class_id:g} has no name")
    return labels
