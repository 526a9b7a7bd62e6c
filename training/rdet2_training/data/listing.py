"""What a reader reports: the labels as written, before anything is checked against the images."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rdet2.schema import Category


class Problem(NamedTuple):
    file: Path
    message: str


class Label(NamedTuple):
    name: str
    box: tuple[float, ...]  # x1, y1, x2, y2
    crowd: bool = False
    difficult: bool = False
    area: float | None = None  # COCO ranks sizes by the mask's area


class Entry(NamedTuple):
    image: Path
    source: Path  # the file that holds its labels
    labels: list[Label]
    size: tuple[float, float] | None = None  # of the image, as its labels state it
    relative: bool = False  # boxes are fractions of the image
    id: int | None = None


@dataclass
class Listing:
    format: str
    classes: list[Category] = field(default_factory=list)
    splits: dict[str, list[Entry]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def add(self, split: str, entry: Entry) -> None:
        self.splits.setdefault(split, []).append(entry)

    def report(self, file: Path, message: str) -> None:
        self.problems.append(Problem(file, message))
