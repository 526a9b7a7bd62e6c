"""What YOLO's label files leave unsaid: the names of the classes, and which images each split has."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rdet2.errors import Rdet2Error
from rdet2.files import walk
from rdet2.images import SUFFIXES
from rdet2_training.data.folder import SPLIT_WORDS, Folder, any_path, read_json, read_lines
from rdet2_training.data.formats.fields import class_name, expecting
from rdet2_training.data.listing import Listing

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

Names = dict[int, str]


class Settings(NamedTuple):
    file: Path
    fields: dict[str, Any]
    names: dict[Path, Names]  # by the folder that they were saved in; the first serves all other folders


def from_yaml(files: list[Path]) -> Settings | None:
    """Ultralytics' `data.yaml`."""
    for file in sorted(files, key=lambda file: (len(file.parts), file.stem != "data")):
        try:
            fields = yaml.load(file.read_bytes(), yaml.BaseLoader)  # text only: `no` and `007` stay class names
        except (yaml.YAMLError, RecursionError) as error:
            raise Rdet2Error(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
        if isinstance(fields, dict) and "names" in fields:
            return Settings(file, fields, {file.parent: _names(fields["names"], file)})
    return None


def from_name_files(folder: Folder) -> Settings | None:
    """Lists of names, with Darknet's `obj.data` if there is one. labelImg saves a list in each folder of labels."""
    files = [file for file in folder.files if file.name.lower() in NAME_FILES or file.suffix.lower() == ".names"]
    if not files:
        return None
    files.sort(key=lambda file: (file.name.lower() not in NAME_FILES, folder.split_of(file) not in ("train", None)))
    names: dict[Path, Names] = {}
    for file in files:
        if file.parent not in names:
            names[file.parent] = _names(_noted_names(file) or list(filter(None, read_lines(file))), file)
    for file in folder.with_suffix(".data"):
        if file.with_suffix(".names") in files:
            pairs = (line.partition("#")[0].partition("=") for line in read_lines(file))
            return Settings(file, {key.strip(): value.strip() for key, _, value in pairs}, names)
    return Settings(files[0], {}, names)


def listed_images(settings: Settings, folder: Folder, listing: Listing) -> list[tuple[str, Path]]:
    """Each image with its split. Where the settings name none, folder names decide."""
    base = settings.fields.get("path", "")

    def images_at(place: str, file: Path, split: str) -> Iterator[Path]:
        """A place is a folder, one image, or a text file of images."""
        written = any_path(place)
        path = _locate(written.as_posix(), file.parent, any_path(base).as_posix())
        if path is None and written.suffix.lower() in SUFFIXES:
            path = folder.find_image(written, file, split)
        if path is None:
            listing.report(file, f"{place} not found")
        elif path.is_dir():
            yield from sorted(image for image in walk(path) if image.suffix.lower() in SUFFIXES)
        elif path.suffix.lower() == ".txt" and file == settings.file != path:
            for line in filter(None, read_lines(path)):
                yield from images_at(line, path, split)
        else:
            yield path

    with expecting("a YOLO data file whose splits are paths", settings.file):
        images = [
            (split, image)
            for key, places in settings.fields.items()
            if (split := SPLIT_WORDS.get(key.lower()))
            for place in ([places] if isinstance(places, str) else places)
            if place not in ("", "null", "~")
            for image in images_at(place, settings.file, split)
        ]
    return images or [(folder.split_of(image.parent) or "train", image) for image in folder.images]


def _locate(place: str, home: Path, base: str) -> Path | None:
    """A copy of the data must not read the original, so look under `home` first, dropping stale leading folders."""
    parts = [part for part in place.split("/") if part and not part.endswith(":")]
    tails = ["/".join(parts[skip:]) for skip in range(len(parts)) if parts[skip] != ".."]
    guesses = (home / guess for guess in (*tails[:-1], str(Path(base, place)), place, *tails[-1:]))
    return next(filter(Path.exists, guesses), None)


def _noted_names(file: Path) -> dict[Any, Any]:
    """Label Studio's `notes.json` has the ids, which may skip numbers; its `classes.txt` has not."""
    notes = file.with_name("notes.json")
    document = read_json(notes) if notes.is_file() else None
    if not isinstance(document, dict):
        return {}
    with expecting("Label Studio's notes", notes):
        return {category["id"]: category["name"] for category in document.get("categories", [])}


def _names(written: Any, file: Path) -> Names:
    try:
        numbered = written.items() if isinstance(written, dict) else enumerate(written)
        names = {int(id_): class_name(name) for id_, name in numbered}
    except (ValueError, TypeError) as error:
        raise Rdet2Error(f"{file}: the class names must be a list, or map class numbers to names") from error
    if isinstance(written, str) or len(set(names.values())) < len(names):
        raise Rdet2Error(f"{file}: the class names must be a list in which every class has a name of its own")
    return names
