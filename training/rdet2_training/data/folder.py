"""A data set's files, found again although the paths in its labels come from another computer."""

import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePath, PureWindowsPath

from rdet2.errors import Rdet2Error
from rdet2.files import walk
from rdet2.images import SUFFIXES

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = sorted(walk(root))
        self.images = self.with_suffix(*SUFFIXES)
        self._by_stem = defaultdict(list)
        for image in self.images:
            self._by_stem[_plain(image.stem)].append(image)
        self._splits = {folder: self.split_of(folder) for folder in {image.parent for image in self.images}}

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def split_of(self, path: Path) -> str | None:
        """The split that a path's words name, such as `valid/` or `instances_val2017`; the innermost wins."""
        return _split_in(path.parts[len(self.root.parts) :]) or SPLIT_WORDS.get(self.root.name.lower())

    def find_image(self, reference: PurePath, near: Path, split: str | None) -> Path | None:
        """The image of this name whose path best fits the reference, then the split, then the label file's place."""

        def shared_tail(image: Path) -> int:
            return _shared(map(_plain, reversed(image.parts)), map(_plain, reversed(reference.parts)))

        def fit(image: Path) -> tuple[int, bool, int]:
            return shared_tail(image), self._splits[image.parent] == split, _shared(image.parts, near.parts)

        candidates = self._by_stem.get(_plain(reference.stem)) or self._by_stem.get(_plain(reference.name), [])
        if split in self._splits.values():  # a namesake in another split's folder is another picture
            candidates = [
                image
                for image in candidates
                if self._splits[image.parent] in (split, None)
                or self._splits[image.parent] == _split_in(reference.parent.parts)
            ]
        return candidates[0] if len(candidates) == 1 else max(candidates, key=fit, default=None)


def any_path(written: str) -> PurePath:
    """A path as written on any system; Windows paths take both kinds of slash."""
    return PureWindowsPath(written.strip())


def read_lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise Rdet2Error(f"{path} is not UTF-8 text: save it as UTF-8") from error


def _split_in(parts: Sequence[str]) -> str | None:
    words = (word for part in reversed(parts) for word in re.findall("[a-z]+", part.lower()))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()  # macOS decomposes accents; Windows ignores case


def _shared(first: Iterable[str], second: Iterable[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))
