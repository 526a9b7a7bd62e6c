"""What rdet2 fetches or builds once and keeps."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock


def cached(kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """The entry for `key`. If it is absent, `make` creates it, atomically, while other processes wait."""
    path = entry(kind, key)
    # A container image keeps its entries apart from the cache, which a volume may cover.
    if (baked := os.environ.get("RDET2_BAKED_CACHE")) and Path(baked, kind, path.name).exists():
        return Path(baked, kind, path.name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                make(path)
    return path


def entry(kind: str, key: object) -> Path:
    root = Path(os.environ.get("RDET2_CACHE") or platformdirs.user_cache_path("rdet2"))
    return root / kind / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
