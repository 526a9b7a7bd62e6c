"""Small video files, written and read with PyAV alone."""

from fractions import Fraction

import av
import numpy as np


def write(path, images, times=None, codec="libx264", rotation=None, aspect=None, container_options=None):
    """`times` are in milliseconds; `rotation` is what `set_display_rotation` takes."""
    with av.open(str(path), "w", container_options=container_options or {}) as container:
        stream = container.add_stream(codec, 25, {"crf": "12"} if codec == "libx264" else {})
        context = stream.codec_context
        context.pix_fmt = "yuv444p" if codec == "libx264" else "yuv420p"
        context.time_base = Fraction(1, 1000 if times else 25)
        if rotation:
            stream.set_display_rotation(*rotation)
        if aspect:
            context.sample_aspect_ratio = aspect
        for number, image in enumerate(images):
            if number == 0:
                context.width, context.height = image.size
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = times[number] if times else number, context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read(path):
    """Each frame's time and stored pixels."""
    with av.open(str(path)) as container:
        return [(frame.time, np.asarray(frame.to_image())) for frame in container.decode(video=0)]
