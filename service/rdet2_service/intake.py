"""The outermost layer: bounds what uploads cost, drains what a refusal left unread, and counts requests."""

import asyncio
import time
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rdet2_service.errors import Refusal
from rdet2_service.metrics import Metrics
from rdet2_service.settings import MAX_BODY_BYTES, MAX_BYTES_IN_FLIGHT


class Upload:
    """One request's body, as it arrives."""

    def __init__(self, scope: Scope, receive: Receive, timeout: float) -> None:
        headers = Headers(scope=scope)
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
    def __init__(self, app: ASGIApp, timeout: float, metrics: Metrics) -> None:
        self.app, self.timeout, self.metrics = app, timeout, metrics
        self.bytes_in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        upload, started, held = Upload(scope, receive, self.timeout), time.perf_counter(), 0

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
                route = getattr(scope.get("route"), "path", "unknown")  # never the raw path: labels must stay few
                self.metrics.requests.labels(route, message["status"]).inc()
                self.metrics.latency.labels(route).observe(time.perf_counter() - started)
            await send(message)

        try:
            return await self.app(scope, receive_within_budget, send_after_draining)
        finally:
            self.bytes_in_flight -= held
