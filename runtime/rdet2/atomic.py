"""Writes that a crash or a full disk cannot leave half done."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rdet2.errors import Rdet2Error


def write_file(path: Path, content: bytes) -> None:
    """Replace `path` in one step."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft folder that becomes `path`, absent or empty until then, if the block succeeds."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    draft.mkdir(parents=True)
    try:
        yield draft
        if path.exists():
            path.rmdir()
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def refuse_occupied(out: Path) -> None:
    if is_occupied(out):
        raise Rdet2Error(f"{out} is not empty: remove it, or choose another --out")


def is_occupied(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(path.iterdir()))
