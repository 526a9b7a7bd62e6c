"""The API's types, as OpenAPI publishes them."""

from typing import Any

from pydantic import BaseModel, Field

from rdet2.detector import THRESHOLD
from rdet2.schema import Category


class DetectQuery(BaseModel):
    threshold: float = Field(default=THRESHOLD, ge=0, le=1, description="0 returns all that the model keeps")
    max_detections: int | None = Field(default=None, ge=0)
    classes: str | None = Field(default=None, description="Class names, separated by commas")
    model: str | None = Field(default=None, description="By default, the first one served")

    def class_names(self) -> list[str] | None:
        return [name.strip() for name in (self.classes or "").split(",") if name.strip()] or None


class Detection(BaseModel):
    label: str
    class_id: int = Field(description="The id that the training data used")
    score: float
    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2 in pixels of the upright image")


class DetectReply(BaseModel):
    model: str
    width: int
    height: int
    detections: list[Detection] = Field(description="By falling score")


class Error(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Error


class BatchReply(BaseModel):
    results: list[DetectReply | ErrorReply] = Field(description="In the order of the files")


class ModelInfo(BaseModel):
    name: str
    classes: list[str]
    categories: list[Category] = Field(description="The classes with their ids")
    backend: str
    device: str
    precision: str
    max_batch: int
    streams: int = Field(description="Batches that run at once")


class ModelsReply(BaseModel):
    models: list[ModelInfo]


class Status(BaseModel):
    status: str


def _fields(**properties: Any) -> dict[str, Any]:
    return {"schema": {"type": "object", "properties": properties, "required": list(properties)}}


# The routes read their own bodies, since one route takes three encodings; so their schemas are written out.
_BINARY = {"type": "string", "format": "binary"}
ONE_IMAGE = {
    "multipart/form-data": _fields(file=_BINARY),
    "application/octet-stream": {"schema": _BINARY},
    "application/json": _fields(image={"type": "string", "contentEncoding": "base64"}),
}
MANY_IMAGES = {"multipart/form-data": _fields(file={"type": "array", "items": _BINARY})}
REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorReply} for status in (400, 401, 404, 408, 413, 415, 422, 429, 503, 504)
}
