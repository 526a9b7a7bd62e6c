"""One model's path from encoded images to detections: admission, decoding, batching."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Executor

from rdet2 import Detections, Detector, ImageError
from rdet2.canvas import Canvas
from rdet2_service.batcher import Batcher
from rdet2_service.errors import Refusal
from rdet2_service.metrics import Metrics
from rdet2_service.settings import Settings


class Pipeline:
    def __init__(self, detector: Detector, decoders: Executor, settings: Settings, metrics: Metrics) -> None:
        self.detector, self._decoders, self._settings, self._metrics = detector, decoders, settings, metrics
        workers, max_batch = len(detector.backend.runners), detector.backend.max_batch
        self._batcher = Batcher(self._infer, workers, max_batch)
        self._most_places = 2 * workers * max_batch  # all that one request needs to keep the back end busy
        self._taken = 0  # places in the queue; only the event loop touches it
        metrics.queue_depth.labels(detector.name).set_function(lambda: self._taken)
        metrics.batch_size.labels(detector.name)

    async def detect(self, images: Sequence[bytes]) -> list[Detections | ImageError]:
        """Admission never waits. A request takes a few places in the queue, and feeds its images through them."""
        places = min(len(images), self._most_places, self._settings.max_queue - self._taken)
        if places < 1:
            raise Refusal(429, "queue_full", f"{self._settings.max_queue} images are waiting; try again shortly")
        results: dict[int, Detections | ImageError] = {}
        todo = enumerate(images)

        async def feed() -> None:
            for position, image in todo:
                results[position] = await self._detect_one(image)

        self._taken += places
        feeders = [asyncio.ensure_future(feed()) for _ in range(places)]
        try:
            await asyncio.gather(*feeders)
        finally:
            self._taken -= places
            for feeder in feeders:
                feeder.cancel()
        return [results[position] for position in range(len(images))]

    async def _detect_one(self, image: bytes) -> Detections | ImageError:
        """Cancelling this cancels the job, so that work nobody awaits is dropped before compute."""
        try:
            async with asyncio.timeout(self._settings.timeout):
                canvas = await asyncio.wrap_future(self._decoders.submit(self.detector.prepare, image))
                return await asyncio.wrap_future(self._batcher.submit(canvas, kind=canvas.pixels.shape))
        except ImageError as error:
            return error
        except TimeoutError:
            raise Refusal(504, "deadline_passed", f"no answer within {self._settings.timeout:g} s") from None

    def _infer(self, canvases: Sequence[Canvas]) -> list[Detections]:
        self._metrics.batch_size.labels(self.detector.name).observe(len(canvases))
        with self._metrics.inference.labels(self.detector.name).time():
            return self.detector.infer(canvases)

    def close(self) -> None:
        self._batcher.close()
