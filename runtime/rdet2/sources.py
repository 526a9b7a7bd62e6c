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


def name_of(model: str | os.PathLike[str]) -> str:
    return Path(os.path.abspath(model)).name  # noqa: PTH100 - resolve() would rename a linked folder


def locate(model: str | os.PathLike[str]) -> Source:
    """A built-in name, or a run, checkpoint or bundle folder. `./aquarium` is a folder."""
    if model == "aquarium":
        return Source("aquarium", BUILTIN / "aquarium")
    path = Path(model).expanduser().absolute()
    if not path.is_dir():
        raise Rdet2Error(f"no model {os.fspath(model)!r}: give aquarium, or a run, checkpoint or bundle folder")
    for folder in (path, path / BEST, path / LAST):
        if (folder / MANIFEST).exists() or (folder / CONFIG).exists():
            return Source(name_of(model), folder)
    raise Rdet2Error(f"{model} holds no model: it has no {MANIFEST}, no {CONFIG} and no finished epoch")
