"""Every refusal, in the one shape that clients get: {"error": {"code", "message"}}."""

from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from rdet2.errors import ImageError, ImageTooLargeError, UnsupportedImageError

HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        match error:
            case Refusal():
                return error
            case ImageTooLargeError():
                return cls(413, "image_too_large", str(error))
            case UnsupportedImageError():
                return cls(415, "unsupported_image", str(error))
            case ImageError():
                return cls(400, "bad_image", str(error))
            case RequestValidationError():
                fault = error.errors()[0]
                return cls(422, "bad_parameter", f"{fault['loc'][-1]}: {fault['msg']}")
            case HTTPException():
                return cls(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail)
        return cls(500, "internal_error", "the server failed on this request; its log has the cause")

    def body(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": str(self)}}


async def refuse(_: Request, error: Exception) -> JSONResponse:
    refusal = Refusal.of(error)
    headers = error.headers if isinstance(error, HTTPException) else HEADERS.get(refusal.status)
    return JSONResponse(refusal.body(), refusal.status, headers)


HANDLERS: dict[Any, Any] = dict.fromkeys(
    (Refusal, ImageError, RequestValidationError, HTTPException, Exception), refuse
)
