"""From command-line arguments to image and video files."""

import glob
from collections.abc import Container, Iterable
from pathlib import Path

from rdet2.errors import Rdet2Error
from rdet2.files import walk
from rdet2.images import SUFFIXES
from rdet2.results.stream import VIDEO_SUFFIXES


def image_files(inputs: Iterable[str]) -> list[Path]:
    return _files(inputs, SUFFIXES, "images")


def media_files(inputs: Iterable[str]) -> list[Path]:
    return _files(inputs, SUFFIXES | VIDEO_SUFFIXES, "images or videos")


def _files(inputs: Iterable[str], suffixes: Container[str], kind: str) -> list[Path]:
    """Each input is a file, a folder to search, or a glob. A missing file stays, to be reported in its turn."""
    files = []
    for given in inputs:
        path = Path(given)
        if path.is_dir():
            found = sorted(file for file in walk(path) if file.suffix.lower() in suffixes)
        elif path.exists() or not glob.has_magic(given):
            found = [path]
        else:
            matches = map(Path, glob.glob(given, recursive=True))  # noqa: PTH207 - the pattern may be absolute
            found = sorted(file for file in matches if file.suffix.lower() in suffixes)
        if not found:
            raise Rdet2Error(f"no {kind} in {given}")
        files += found
    return files
