"""The outermost layer: sheds overload, bounds what uploads cost, and names, counts and logs each request."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rdet2_service.errors import Refusal, response_to
from rdet2_service.models import Models
from rdet2_service.settings import MAX_BODY_BYTES, MAX_BYTES_IN_FLIGHT

REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)

log = logging.getLogger(__name__)


class Upload:
    """One request's body, as it arrives."""

    def __init__(self, headers: Headers, receive: Receive, timeout: float) -> None:
        self._receive, self._deadline = receive, asyncio.get_running_loop().time() + timeout
        self._declared, self._awaits_consent = int(headers.get("content-length", 0)), "expect" in headers
        self.size, self.finished = 0, not self._declared and "transfer-encoding" not in headers

    async def receive(self) -> Message:
        if self.finished:
            return await self._receive()
        self._check_size()
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
        except TimeoutError:
            raise Refusal(408, "upload_too_slow", "the upload did not finish in time") from None
        self.size += len(message.get("body", b""))
        self.finished = not message.get("more_body")
        self._check_size()
        return message

    def _check_size(self) -> None:
        if max(self._declared, self.size) > MAX_BODY_BYTES:
            raise Refusal(413, "body_too_large", f"a request may hold at most {MAX_BODY_BYTES // 2**20} MiB")

    async def drain(self) -> None:
        """A client that is still sending would see a reset in place of our status."""
        with suppress(Refusal):
            while not self.finished and (self.size or not self._awaits_consent):
                await self.receive()


class Intake:
    def __init__(self, app: ASGIApp, models: Models, routes: Sequence[BaseRoute]) -> None:
        self.app, self.models = app, models
        self.detecting = [route for route in routes if isinstance(route, Route) and route.methods == {"POST"}]
        self.bytes_in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, started, held = Headers(scope=scope), time.perf_counter(), 0
        upload = Upload(headers, receive, self.models.settings.timeout)
        if not REQUEST_ID.fullmatch(request_id := headers.get("x-request-id", "")):
            request_id = secrets.token_hex(8)
        scope["log"] = {"request_id": request_id}  # the layers below add to it

        async def receive_within_budget() -> Message:
            nonlocal held
            message = await upload.receive()
            arrived, held = upload.size - held, upload.size
            self.bytes_in_flight += arrived
            if arrived and self.bytes_in_flight > MAX_BYTES_IN_FLIGHT:
                raise Refusal(429, "uploads_full", "too many bytes are being uploaded; try again shortly")
            return message

        async def send_after_draining(message: Message) -> None:
            if message["type"] == "http.response.start":
                await upload.drain()
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                self._record(scope, message["status"], time.perf_counter() - started, upload.size)
            await send(message)

        try:
            if self._overloaded(scope):
                await response_to(Refusal.queue_full(), scope)(scope, receive, send_after_draining)
            else:
                await self.app(scope, receive_within_budget, send_after_draining)
        except Exception as error:
            log.exception("failure", extra={"fields": scope["log"]})
            await response_to(error, scope)(scope, receive, send_after_draining)
        finally:
            self.bytes_in_flight -= held

    def _overloaded(self, scope: Scope) -> bool:
        """Under overload most requests are refused, so that is decided here, at a fraction of the framework's cost."""
        if scope["method"] == "POST" and self.models.all_full():
            for route in self.detecting:
                if route.path_regex.match(scope["path"]):
                    scope["route"] = route
                    return True
        return False

    def _record(self, scope: Scope, status: int, seconds: float, size: int) -> None:
        route = getattr(scope.get("route"), "path", "unknown")  # never the raw path: labels must stay few
        self.models.metrics.requests.labels(route, status).inc()
        self.models.metrics.latency.labels(route).observe(seconds)
        if scope["method"] == "POST" or status >= 400:  # probes and scrapes that succeed are noise
            client, _ = scope.get("client") or (None, None)
            fields = {"client": client, "method": scope["method"], "route": route, "status": status, "bytes": size}
            fields |= {"ms": round(seconds * 1000, 1)} | scope["log"]
            log.log(logging.ERROR if status >= 500 else logging.INFO, "request", extra={"fields": fields})
