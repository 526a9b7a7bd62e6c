"""The one path from an image to its detections. Python callers, the command line and the server all take it."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from rdet2 import sources
from rdet2.backends.base import BackendName, Device, Options
from rdet2.canvas import Canvas
from rdet2.detections import Detections
from rdet2.errors import ImageError, Rdet2Error
from rdet2.images import ImageSource
from rdet2.loading import load

THRESHOLD = 0.5


class Detector:
    """A loaded model. Its methods are safe to call from several threads.

    `model` is a built-in name, hf://owner/name, or a run, checkpoint or bundle folder.
    `concurrent` tunes the back end for many images at once, where the default gives one image every core.
    """

    def __init__(
        self,
        model: sources.Model = sources.DEFAULT,
        *,
        device: Device = "auto",
        backend: BackendName = "auto",
        max_batch: int | None = None,
        concurrent: bool = False,
    ) -> None:
        self.name = sources.name_of(model)
        bundle, self.backend = load(model, Options(device, backend, max_batch, concurrent))
        self.manifest = bundle.manifest
        self.classes = bundle.manifest.classes

    def detect(
        self,
        image: ImageSource,
        threshold: float = THRESHOLD,
        classes: Sequence[str] | None = None,
        max_detections: int | None = None,
    ) -> Detections:
        """`image` is a path, encoded bytes, a PIL image or an RGB array."""
        self.check_classes(classes)
        return self.infer([self.prepare(image)])[0].select(threshold, classes, max_detections)

    def detect_many(
        self, images: Iterable[ImageSource], threshold: float = THRESHOLD
    ) -> Iterator[Detections | ImageError]:
        """Results in order, in constant memory. An unreadable image yields its error, and the rest go on."""

        def attempt(image: ImageSource) -> Detections | ImageError:
            try:
                return self.detect(image, threshold)
            except ImageError as error:
                return error

        ahead = 2 * len(self.backend.runners)  # so that decoding overlaps inference
        pending: deque[Future[Detections | ImageError]] = deque()
        with ThreadPoolExecutor(ahead) as pool:
            for image in images:
                pending.append(pool.submit(attempt, image))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def prepare(self, image: ImageSource) -> Canvas:
        return self.manifest.preprocessing.prepare(image)

    def infer(self, canvases: Sequence[Canvas]) -> list[Detections]:
        """All that the model keeps, for canvases of one shape."""
        return Detections.from_outputs(self.backend.run(canvases), canvases, self.classes)

    def check_classes(self, names: Sequence[str] | None) -> None:
        known = [category.name for category in self.classes]
        for name in names or ():
            if name not in known:
                raise Rdet2Error(f"{self.name} has no class {name!r}; its classes are {', '.join(known)}")
