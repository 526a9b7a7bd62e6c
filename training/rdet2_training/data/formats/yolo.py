"""YOLO: one text file an image, with boxes as fractions of it."""

from collections import defaultdict
from pathlib import Path

from rdet2_training.data.folder import Folder, plain, read_lines
from rdet2_training.data.formats import yolo_settings
from rdet2_training.data.formats.yolo_settings import NAME_FILES, Names, Settings
from rdet2_training.data.listing import Entry, Label, Listing, around, centred

LARGEST_FRACTION = 1.5  # rounding and overhang pass 1 a little; pixels pass it by far


def read(folder: Folder, only: Path | None) -> Listing | None:
    settings = yolo_settings.from_yaml([only] if only else folder.with_suffix(".yaml", ".yml"))
    return _read(folder, settings) if settings else None


def read_without_yaml(folder: Folder, only: Path | None) -> Listing | None:
    settings = yolo_settings.from_name_files(folder)
    return _read(folder, settings) if settings else None


def _read(folder: Folder, settings: Settings) -> Listing:
    listing = Listing("yolo")
    for names in settings.names.values():
        for id_, name in names.items():
            listing.add_class(name, id_)

    images = yolo_settings.listed_images(settings, folder, listing)
    texts = [file for file in folder.with_suffix(".txt") if file.name.lower() not in NAME_FILES]
    files = _label_files([image for _, image in images], texts, folder)
    usual_names = next(iter(settings.names.values()))
    for split, image in images:
        if (file := files.get(image)) is None:  # a background image
            listing.add(split, Entry(image, image, []))
            continue
        labels = _labels(file, settings.names.get(file.parent, usual_names), "kpt_shape" in settings.fields, listing)
        if labels is not None:
            listing.add(split, Entry(image, file, labels, relative=True))
    _report_unused(texts, set(files.values()), folder, listing)
    return listing


def _label_files(images: list[Path], texts: list[Path], folder: Folder) -> dict[Path, Path]:
    """Each image's labels: in the `labels` folder that mirrors the innermost `images`, or beside it, or anywhere."""
    known, files = {plain(str(file)): file for file in texts}, {}
    for image in images:
        parts = [*image.parts[:-1], f"{image.stem}.txt"]
        mirrors = [
            [*parts[:at], "labels", *parts[at + 1 :]] for at, part in enumerate(parts) if plain(part) == "images"
        ]
        for guess in (Path(*each) for each in (*mirrors[-1:], parts)):
            if file := guess if guess.is_file() else known.get(plain(str(guess))):
                files[image] = file
                break
    if files:  # then a namesake elsewhere is a caption or a model's output
        return files
    wanted = set(images)
    for file in texts:
        found = folder.find_image(file.relative_to(folder.root), file, folder.split_of(file.parent))
        if found in wanted:
            files[found] = file
    return files


def _report_unused(texts: list[Path], used: set[Path], folder: Folder, listing: Listing) -> None:
    stems, places = {plain(image.stem) for image in folder.images}, {file.parent for file in used}
    unlisted = defaultdict(list)
    for file in texts:
        if file in used or not (rows := _label_rows(file)):
            continue
        if plain(file.stem) in stems:
            unlisted[file.parent].append(rows)
        elif file.parent in places or "labels" in map(plain, file.relative_to(folder.root).parts):
            listing.leave_out(file, "no image has this name", rows)
    for place, counts in unlisted.items():
        message = f"{len(counts)} label files left out, with their {sum(counts)} boxes: no split's image uses them"
        listing.report(place, message, sum(counts))


def _label_rows(file: Path) -> int:
    """How many lines look like labels, which those of a README or a list of images do not."""
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return sum(len(words) >= 5 and all(word[-1].isdigit() for word in words) for words in map(str.split, lines))


def _labels(file: Path, names: Names, has_keypoints: bool, listing: Listing) -> list[Label] | None:
    """None if the file is unusable: its image is then left out, not taught as background."""
    rows = {number: line.partition("#")[0].split() for number, line in enumerate(read_lines(file), 1)}
    rows = {number: words[:5] if has_keypoints else words for number, words in rows.items() if words}
    boxes = {}
    for number, words in rows.items():
        try:
            class_id, *values = map(float, words)
        except ValueError:
            values = []
        if len(values) in (4, 5):  # a fifth value is a model's score, or the number of a CVAT track
            values = values[:4]
            boxes[number] = class_id, centred(*values)
        elif len(values) >= 6 and len(values) % 2 == 0:
            boxes[number] = class_id, around(values[::2], values[1::2])
        else:
            listing.leave_out(file, f"line {number} is not `class x y width height` or a polygon", len(rows))
            return None
        if max(values) > LARGEST_FRACTION:
            listing.leave_out(file, f"line {number} is in pixels, but YOLO takes fractions of the image", len(rows))
            return None

    labels = []
    for number, (class_id, box) in boxes.items():
        if class_id in names:
            labels.append(Label(names[int(class_id)], box))
        else:
            listing.report(file, f"line {number} left out: class {class_id:g} has no name", lost=1)
    return labels
