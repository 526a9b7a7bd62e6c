"""The models that a server holds."""

import logging
from concurrent.futures import ThreadPoolExecutor

from rdet2 import Detector, Rdet2Error, sources
from rdet2.backends.base import cores
from rdet2_service.errors import Refusal
from rdet2_service.metrics import Metrics
from rdet2_service.pipeline import Pipeline
from rdet2_service.settings import Settings


class Models:
    def __init__(self, settings: Settings) -> None:
        names = [sources.name_of(model) for model in settings.models]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise Rdet2Error(f"two models are named {repeated!r}: rename one of the folders")
        self.settings, self.metrics = settings, Metrics()
        self._decoders = ThreadPoolExecutor(cores(), "decoder")
        self._pipelines: dict[str, Pipeline] = {}

    def load(self) -> None:
        """Slow: it may fetch, export or build. The server is ready once every model has passed its probe."""
        settings, pipelines = self.settings, {}
        for model in settings.models:
            detector = Detector(
                model, device=settings.device, backend=settings.backend, max_batch=settings.max_batch, concurrent=True
            )
            backend = detector.backend
            logging.getLogger("rdet2").info(
                "%s: %s, %s, %s", detector.name, backend.name, backend.device, backend.precision
            )
            pipelines[detector.name] = Pipeline(detector, self._decoders, settings, self.metrics)
        self._pipelines = pipelines

    def ready(self) -> dict[str, Pipeline]:
        if not self._pipelines:
            raise Refusal(503, "not_ready", "the models are still loading")
        return self._pipelines

    def named(self, name: str | None) -> Pipeline:
        pipelines = self.ready()
        if name and name not in pipelines:
            raise Refusal(404, "unknown_model", f"no model {name!r}; this server has {', '.join(pipelines)}")
        return pipelines[name or next(iter(pipelines))]

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)
        for pipeline in self._pipelines.values():
            pipeline.close()
