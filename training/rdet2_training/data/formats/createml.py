"""Create ML JSON, which labelImg and Roboflow also write: a list of images, with boxes by their centres."""

from pathlib import Path

from rdet2_training.data.folder import Folder, any_path, read_json
from rdet2_training.data.formats.fields import NOT_FOUND, class_name, expecting, is_list_of
from rdet2_training.data.listing import Entry, Label, Listing, centred


def read(folder: Folder, only: Path | None) -> Listing | None:
    listing, found = Listing("createml"), False
    for file in [only] if only else folder.with_suffix(".json"):
        if not is_list_of(images := read_json(file), "image", "annotations"):
            continue
        found, split = True, folder.split_of(file.parent) or "train"
        with expecting("Create ML JSON", file):
            for image in images:
                labels = []
                for each in image["annotations"]:
                    box = centred(*(float(each["coordinates"][key]) for key in ("x", "y", "width", "height")))
                    labels.append(Label(class_name(each["label"]), box))
                if path := folder.find_image(any_path(image["image"]), file, split):
                    listing.add(split, Entry(path, file, labels))
                else:
                    listing.leave_out(file, f"image {image['image']} {NOT_FOUND}", len(labels))
    listing.add_classes_in_use()
    return listing if found else None
