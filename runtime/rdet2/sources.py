"""From a MODEL argument to a folder."""

import os
from pathlib import Path
from typing import NamedTuple

from rdet2.errors import Rdet2Error
from rdet2.layout import BEST, CONFIG, LAST, MANIFEST

DEFAULT = "aquarium"
BUILTIN = Path(__file__).parent / "builtin"


class Source(NamedTuple):
    name: str
    folder: Path  # a checkpoint or a bundle


def locate(model: str | os.PathLike[str]) -> Source:
    """A built-in name, or a run, checkpoint or bundle folder. `./aquarium` is a folder."""
    if model == "aquarium":
        return Source("aquarium", BUILTIN / "aquarium")
    path = Path(os.path.abspath(Path(model).expanduser()))  # noqa: PTH100 - resolve() would rename a linked folder
    if not path.is_dir():
        raise Rdet2Error(f"no model {os.fspath(model)!r}: give aquarium, or a run, checkpoint or bundle folder")
    for folder in (path, path / BEST, path / LAST):
        if (folder / MANIFEST).exists() or (folder / CONFIG).exists():
            return Source(path.name, folder)
    raise Rdet2Error(f"{model} holds no model: it has no {MANIFEST}, no {CONFIG} and no finished epoch")
