"""From command-line arguments to image files."""

import glob
from collections.abc import Iterable
from pathlib import Path

from rdet2.errors import Rdet2Error
from rdet2.files import walk
from rdet2.images import SUFFIXES


def image_files(inputs: Iterable[str]) -> list[Path]:
    """Each input is a file, a folder to search, or a glob. A missing file stays, to be reported in its turn."""
    files = []
    for given in inputs:
        path = Path(given)
        if path.is_dir():
            found = sorted(file for file in walk(path) if file.suffix.lower() in SUFFIXES)
        elif path.exists() or not glob.has_magic(given):
            found = [path]
        else:
            matches = map(Path, glob.glob(given, recursive=True))  # noqa: PTH207 - the pattern may be absolute
            found = sorted(file for file in matches if file.suffix.lower() in SUFFIXES)
        if not found:
            raise Rdet2Error(f"no images in {given}")
        files += found
    return files
