"""What a reader reports: the labels as written, before anything is checked against the images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rdet2.schema import Category

Box = tuple[float, ...]  # x1, y1, x2, y2


class Problem(NamedTuple):
    file: Path
    message: str


class Label(NamedTuple):
    name: str
    box: Box
    crowd: bool = False
    difficult: bool = False
    area: float = 0  # COCO ranks sizes by the mask's area; 0 means the box's


class Entry(NamedTuple):
    image: Path
    source: Path  # the file that holds its labels, or the image itself if none does
    labels: list[Label]
    size: tuple[float, float] = (0, 0)  # of the image, if its labels state it
    relative: bool = False  # boxes are fractions of the image
    id: int | None = None


@dataclass
class Listing:
    format: str
    ids: dict[str, int] = field(default_factory=dict)  # of the classes, by name
    split_ids: dict[str, dict[str, int]] = field(default_factory=dict)  # where a split has its own
    splits: dict[str, list[Entry]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    boxes_left_out: int = 0

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.splits.values() for entry in entries]

    @property
    def classes(self) -> list[Category]:
        return [Category(id=id_, name=name) for name, id_ in sorted(self.ids.items(), key=lambda item: item[1])]

    def add(self, split: str, entry: Entry) -> None:
        self.splits.setdefault(split, []).append(entry)

    def add_class(self, name: str, id_: int = 0) -> None:
        """Files are joined by name, since each may number its classes differently. A taken id gives way to the next."""
        if name not in self.ids:
            self.ids[name] = max(self.ids.values()) + 1 if id_ in self.ids.values() else id_

    def add_classes_in_use(self) -> None:
        for name in sorted({label.name for entry in self.entries for label in entry.labels}):
            self.add_class(name)

    def report(self, file: Path, message: str, lost: int = 0) -> None:
        """`lost` counts the boxes that are left out for it."""
        self.problems.append(Problem(file, message))
        self.boxes_left_out += lost

    def leave_out(self, file: Path, cause: str, boxes: int) -> None:
        self.report(file, f"{cause}: left out, with its {boxes} box{'es' * (boxes != 1)}", boxes)


def centred(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around(xs: Sequence[float], ys: Sequence[float]) -> Box:
    """A polygon's box."""
    if math.isnan(sum(xs) + sum(ys)):  # min and max would step over it
        return (math.nan,) * 4
    return min(xs), min(ys), max(xs), max(ys)


def rotated(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """The box around one that is turned clockwise about `pivot`, or about its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    origin = complex(*pivot) if pivot else complex(x1 + x2, y1 + y2) / 2
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    corners = [origin + (complex(x, y) - origin) * turn for x in (x1, x2) for y in (y1, y2)]
    return around([corner.real for corner in corners], [corner.imag for corner in corners])
