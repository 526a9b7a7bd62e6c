"""The routes."""

import asyncio
import secrets
from collections.abc import Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from rdet2 import ImageError, Rdet2Error
from rdet2_service import schemas
from rdet2_service.errors import Refusal
from rdet2_service.models import Models
from rdet2_service.uploads import read_images

Result = TypeVar("Result")
DetectQuery = Annotated[schemas.DetectQuery, Query()]


def _models(request: Request) -> Models:
    models: Models = request.app.state.models
    return models


async def _check_key(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> None:
    key = _models(request).settings.api_key
    offered = given.credentials.encode("latin-1") if given else b""  # the header's bytes, as they were sent
    if key is not None and not secrets.compare_digest(offered, key.get_secret_value().encode()):
        raise Refusal(401, "unauthorized", "send the API key as `Authorization: Bearer KEY`")


public = APIRouter()
guarded = APIRouter(dependencies=[Depends(_check_key)], responses=schemas.REFUSALS)


@guarded.post(
    "/detect",
    response_model=schemas.DetectReply,
    openapi_extra={"requestBody": {"required": True, "content": schemas.ONE_IMAGE}},
)
async def detect(request: Request, query: DetectQuery) -> Response:
    """Find the objects in one image."""
    (result,) = await _detect(request, query, only_one=True)
    if isinstance(result, ImageError):
        raise result
    return JSONResponse(result)


@guarded.post(
    "/detect/batch",
    response_model=schemas.BatchReply,
    openapi_extra={"requestBody": {"required": True, "content": schemas.MANY_IMAGES}},
)
async def detect_batch(request: Request, query: DetectQuery) -> Response:
    """Find the objects in several images. A bad image gets an error in its place and costs the others nothing."""
    results = await _detect(request, query, only_one=False)
    return JSONResponse(
        {"results": [Refusal.of(each).body() if isinstance(each, ImageError) else each for each in results]}
    )


async def _detect(request: Request, query: schemas.DetectQuery, only_one: bool) -> list[dict[str, Any] | ImageError]:
    pipeline, classes = _models(request).named(query.model), query.class_names()
    try:
        pipeline.detector.check_classes(classes)
    except Rdet2Error as error:
        raise Refusal(422, "unknown_class", str(error)) from error
    try:
        images = await read_images(request)
        if only_one and len(images) > 1:
            raise Refusal(422, "several_images", "/detect takes one image; send several to /detect/batch")
        results = await _while_connected(request, pipeline.detect(images))
    except ClientDisconnect:
        raise Refusal(499, "client_left", "the client left before its answer") from None
    return [
        each
        if isinstance(each, ImageError)
        else each.select(query.threshold, classes, query.max_detections).to_reply(pipeline.detector.name)
        for each in results
    ]


async def _while_connected(request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    """Once the body is read, the only message still to come is the client's leaving."""
    answer, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        leaving.cancel()


@guarded.get("/models")
async def list_models(request: Request) -> schemas.ModelsReply:
    """The models served, and what really runs them."""
    return schemas.ModelsReply(
        models=[
            schemas.ModelInfo(
                name=detector.name,
                classes=[category.name for category in detector.classes],
                categories=list(detector.classes),
                backend=detector.backend.name,
                device=detector.backend.device,
                precision=detector.backend.precision,
                max_batch=detector.backend.max_batch,
                streams=len(detector.backend.runners),
            )
            for detector in (pipeline.detector for pipeline in _models(request).ready().values())
        ]
    )


@guarded.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(_models(request).metrics.registry), media_type=CONTENT_TYPE_LATEST)


@public.get("/healthz")
async def alive() -> schemas.Status:
    """The process answers."""
    return schemas.Status(status="alive")


@public.get("/readyz", responses={503: {"model": schemas.ErrorReply}})
async def ready(request: Request) -> schemas.Status:
    """Every model is loaded, and has reproduced PyTorch's answer on its probe image."""
    _models(request).ready()
    return schemas.Status(status="ready")


@public.get("/", include_in_schema=False)
async def home() -> Response:
    return RedirectResponse("docs")
