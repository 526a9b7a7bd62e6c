"""Assembles the ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI

from rdet2_service import errors, routes
from rdet2_service.intake import Intake
from rdet2_service.models import Models


def create_app(models: Models) -> FastAPI:
    """The app answers 503 until `models.load()` returns."""
    app = FastAPI(title="rdet2", version=version("rdet2"), exception_handlers=errors.HANDLERS, redoc_url=None)
    app.state.models = models
    app.include_router(routes.guarded)
    app.include_router(routes.public)
    app.add_middleware(Intake, timeout=models.settings.timeout, metrics=models.metrics)
    return app
