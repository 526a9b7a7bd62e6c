"""Pascal VOC: one XML file an image."""

from pathlib import Path
from xml.etree import ElementTree  # never fetches external entities; expat refuses entity bombs

from rdet2.schema import Category
from rdet2_training.data.folder import SPLIT_WORDS, Folder, any_path, read_lines
from rdet2_training.data.listing import Entry, Label, Listing


def read(folder: Folder) -> Listing | None:
    listing = Listing("voc")
    listed = _image_sets(folder)
    found = False
    for file in folder.with_suffix(".xml"):
        try:
            annotation = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            listing.report(file, f"left out: not valid XML ({error})")
            continue
        if annotation.tag != "annotation":
            continue
        found = True
        split = listed.get(file.stem) if listed else folder.split_of(file.parent) or "train"
        # The XML file's own name is the better guide: <filename> goes stale when files are renamed.
        image = folder.find_image(any_path(file.name), file, split) or folder.find_image(
            any_path(annotation.findtext("filename") or file.name), file, split
        )
        labels = _labels(annotation, file, listing)
        if image is None or split is None:
            cause = "its image was not found" if image is None else "no list in ImageSets/Main names it"
            listing.report(file, f"left out, with its {len(labels)} boxes: {cause}")
        else:
            listing.add(split, Entry(image, file, labels, _size(annotation)))

    names = {label.name for entries in listing.splits.values() for entry in entries for label in entry.labels}
    listing.classes = [Category(id=index, name=name) for index, name in enumerate(sorted(names))]
    return listing if found else None


def _image_sets(folder: Folder) -> dict[str, str]:
    """Each listed name's split. What is in `trainval` and in no other list trains."""
    words = {"trainval": "train", "default": "train", **SPLIT_WORDS}
    lists = [file for file in folder.with_suffix(".txt") if file.parent.name in ("Main", "ImageSets")]
    return {
        name: split
        for word, split in words.items()
        for file in lists
        if file.stem.lower() == word
        for line in filter(None, read_lines(file))
        for name in (any_path(line).stem, any_path(line).name)
    }


def _labels(annotation: ElementTree.Element, file: Path, listing: Listing) -> list[Label]:
    labels = []
    for number, element in enumerate(annotation.findall("object"), 1):
        try:
            box = tuple(float(element.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax"))
        except ValueError:
            box = ()
        name = element.findtext("name", "").strip()
        if box and name:
            difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
            labels.append(Label(name, box, difficult=difficult))
        else:
            listing.report(file, f"object {number} left out: it needs a name, and a bndbox of four numbers")
    return labels


def _size(annotation: ElementTree.Element) -> tuple[float, float] | None:
    try:
        return float(annotation.findtext("size/width", "")), float(annotation.findtext("size/height", ""))
    except ValueError:
        return None
