"""The reply as a picture: the upload, upright and at full size, with its detections drawn on."""

import io

from rdet2 import Detections
from rdet2.results.jpeg import to_jpeg
from rdet2_service.errors import deadline
from rdet2_service.models import Models


async def annotate(models: Models, image: bytes, found: Detections, kind: str) -> bytes:
    def encode() -> bytes:
        picture = found.draw(image)
        if kind == "jpeg":
            return to_jpeg(picture, quality=90)
        picture.save(file := io.BytesIO(), "PNG", compress_level=1)  # the default is several times slower
        return file.getvalue()

    async with deadline(models.settings.timeout), models.decoders.room_for(image):
        return await models.decoders.run(encode)
