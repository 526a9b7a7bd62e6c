"""The reply as a picture: the upload, upright and at full size, with its detections drawn on."""

import io

from rdet2 import Detections
from rdet2.drawing import draw
from rdet2_service.errors import Refusal, deadline
from rdet2_service.models import Models

ENCODERS = {"jpeg": {"quality": 90}, "png": {"compress_level": 1}}  # PNG's default level is several times slower
LONGEST_JPEG = 65_500  # pixels a side


async def annotate(models: Models, image: bytes, found: Detections, kind: str) -> bytes:
    if kind == "jpeg" and max(found.width, found.height) > LONGEST_JPEG:
        raise Refusal(422, "bad_parameter", f"format: a JPEG holds at most {LONGEST_JPEG} pixels a side; ask for png")

    def encode() -> bytes:
        draw(image, found).save(file := io.BytesIO(), kind, **ENCODERS[kind])
        return file.getvalue()

    async with deadline(models.settings.timeout), models.decoders.room_for(image):
        return await models.decoders.run(encode)
