"""From a request's body to the encoded images in it. Nothing is written to disk."""

import base64
import json
from typing import Any

from fastapi import Request
from python_multipart import FormParser
from python_multipart.multipart import parse_options_header

from rdet2_service.errors import Refusal
from rdet2_service.settings import MAX_BODY_BYTES, MAX_IMAGES

FIELD = "file"
MAX_PARTS = 16 * MAX_IMAGES


async def read_images(request: Request) -> list[bytes]:
    """Multipart `file` fields, JSON with a base64 `image`, or the raw bytes under any other content type."""
    kind, parameters = parse_options_header(request.headers.get("content-type"))
    if kind.lower() == b"multipart/form-data":
        return await _from_form(request, parameters.get(b"boundary"))
    if not (body := await request.body()):
        raise Refusal(400, "no_image", "the request has no body: send an image")
    return [_from_json(body) if kind.lower() == b"application/json" else body]


async def _from_form(request: Request, boundary: bytes | None) -> list[bytes]:
    images: list[bytes] = []
    parts = 0

    def keep(name: bytes | None, content: bytes | None) -> None:
        nonlocal parts
        parts += 1
        if name == FIELD.encode():
            images.append(content or b"")
        if len(images) > MAX_IMAGES or parts > MAX_PARTS:
            raise Refusal(413, "too_many_images", f"a request may hold at most {MAX_IMAGES} images")

    def on_file(file: Any) -> None:
        keep(file.field_name, file.file_object.getvalue())

    finished = []
    try:
        parser = FormParser(
            "multipart/form-data",
            on_field=lambda field: keep(field.field_name, field.value),  # a part with no file name is an image too
            on_file=on_file,
            on_end=lambda: finished.append(True),
            boundary=boundary,
            config={"MAX_MEMORY_FILE_SIZE": MAX_BODY_BYTES},
        )
        async for chunk in request.stream():
            parser.write(chunk)
    except ValueError as error:
        raise Refusal(400, "bad_form", f"the multipart body cannot be read: {error}") from error
    if not finished:
        raise Refusal(400, "bad_form", "the multipart body ends before its closing boundary")
    if not images:
        raise Refusal(422, "no_image", f"the form has no field named {FIELD!r}")
    return images


def _from_json(body: bytes) -> bytes:
    try:
        text = json.loads(body)["image"]
        return base64.b64decode("".join(text.rpartition("base64,")[2].split()), validate=True)  # a data URL will do
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Refusal(422, "bad_json", 'a JSON body must be {"image": "<base64>"}') from error
