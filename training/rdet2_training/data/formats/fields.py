"""Values as tools and people write them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rdet2.errors import Rdet2Error

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)  # from a field of the wrong shape
NOT_FOUND = "not found, or found in several folders"


@contextmanager
def expecting(kind: str, file: Path) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise Rdet2Error(f"{file} is not {kind}: {cause}") from error


def is_set(flag: object) -> bool:
    return bool(flag) and str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def is_list_of(document: object, *keys: str) -> bool:
    """Whether the document is a list of records with these keys, by its first."""
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and all(key in first for key in keys)
