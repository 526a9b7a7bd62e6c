"""Pascal VOC: one XML file an image."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree  # never fetches external entities; expat refuses entity bombs
from xml.etree.ElementTree import Element

from rdet2_training.data.folder import SPLIT_WORDS, Folder, any_path, plain, read_lines
from rdet2_training.data.formats.fields import NOT_FOUND, class_name, is_set, number_or_zero
from rdet2_training.data.listing import Entry, Label, Listing, rotated


def read(folder: Folder, only: Path | None) -> Listing | None:
    listing, listed, found = Listing("voc"), _image_sets(folder), False
    for file, annotation in documents(folder.with_suffix(".xml"), "annotation", listing):
        found = True
        split = _listed_split(file, listed) if listed else folder.split_of(file.parent) or "train"
        # The XML file's own name is the better guide: <filename> goes stale when files are renamed.
        image = folder.find_image(file.relative_to(folder.root), file, split) or folder.find_image(
            any_path(annotation.findtext("filename") or file.name), file, split
        )
        labels = _labels(annotation, file, listing)
        if image is None or split is None:
            cause = f"its image was {NOT_FOUND}" if image is None else "no list in ImageSets/Main names it"
            listing.leave_out(file, cause, len(labels))
        else:
            listing.add(split, Entry(image, file, labels, _size(annotation)))
    if not found:
        return None

    # labelImg changes format at a click, which leaves a folder of both kinds.
    unlabelled = {image.stem for image in folder.images} - {entry.image.stem for entry in listing.entries}
    for file in folder.with_suffix(".txt"):
        if file.stem in unlabelled:
            listing.leave_out(file, "a text file among VOC labels", len(list(filter(None, read_lines(file)))))
    listing.add_classes_in_use()
    return listing


def documents(files: Iterable[Path], tag: str, listing: Listing) -> Iterator[tuple[Path, Element]]:
    """The XML files whose root is `tag`."""
    for file in files:
        try:
            root = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            listing.report(file, f"left out, with any boxes in it: not valid XML ({error})")
        else:
            if root.tag == tag:
                yield file, root


def _image_sets(folder: Folder) -> dict[str, str]:
    """Each listed name's split, with and without its folder. What is in `trainval` and in no other list trains."""
    words = {"trainval": "train", "default": "train", **SPLIT_WORDS}
    lists = [file for file in folder.with_suffix(".txt") if file.parent.name.lower() in ("main", "imagesets")]
    return {
        plain(name): split
        for word, split in words.items()
        for file in lists
        if file.stem.lower() == word
        for path in map(any_path, filter(None, read_lines(file)))
        for stem in (path.stem, path.name)
        for name in (stem, f"{path.parent.name}/{stem}")
    }


def _listed_split(file: Path, listed: dict[str, str]) -> str | None:
    return listed.get(plain(f"{file.parent.name}/{file.stem}")) or listed.get(plain(file.stem))


def _labels(annotation: Element, file: Path, listing: Listing) -> list[Label]:
    labels = []
    for number, element in enumerate(annotation.iterfind(".//object"), 1):
        try:
            box = tuple(float(element.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax"))
            box = rotated(box, float(element.findtext("attributes/attribute[name='rotation']/value") or 0))  # CVAT's
        except ValueError:
            box = ()
        name = class_name(element.findtext("name", ""))
        if box and name:
            labels.append(Label(name, box, difficult=is_set(element.findtext("difficult"))))
        else:
            listing.report(file, f"object {number} left out: it needs a name, and a bndbox of four numbers", lost=1)
    return labels


def _size(annotation: Element) -> tuple[float, float]:
    return number_or_zero(annotation.findtext("size/width")), number_or_zero(annotation.findtext("size/height"))
