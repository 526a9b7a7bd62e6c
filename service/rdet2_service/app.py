"""Assembles the ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI

from rdet2_service import errors, playground, routes
from rdet2_service.intake import Intake
from rdet2_service.models import Models
from rdet2_service.protocols import deepstack, huggingface, open_inference

ROUTERS = (
    routes.guarded,
    routes.public,
    huggingface.router,
    deepstack.router,
    open_inference.guarded,
    open_inference.public,
)


def create_app(models: Models) -> FastAPI:
    """The app answers 503 until `models.load()` returns."""
    app = FastAPI(
        title="rdet2", version=version("rdet2"), exception_handlers=errors.HANDLERS, docs_url=None, redoc_url=None
    )
    app.state.models = models
    for router in ROUTERS:
        app.include_router(router)
    playground.mount(app)
    app.add_middleware(Intake, models=models, routes=[route for router in ROUTERS for route in router.routes])
    return app
