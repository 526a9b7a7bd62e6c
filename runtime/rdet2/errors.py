"""Errors that a user can mend. Their text is one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class Rdet2Error(Exception):
    """A mistake in what the user gave us, as opposed to a bug."""


class NotExportableError(Rdet2Error):
    """A model that runs only in PyTorch."""


class ImageError(Rdet2Error):
    """An image that cannot be read."""


class UnsupportedImageError(ImageError):
    """Bytes that are in none of the formats we decode."""


class ImageTooLargeError(ImageError):
    """An image past the pixel limit."""


def first_fault(error: ValidationError) -> str:
    """Pydantic's report, cut to one line."""
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    message = fault["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import of an optional dependency into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Rdet2Error(f"{purpose} needs {error.name}: install rdet2 with its [{extra}] extra") from error
