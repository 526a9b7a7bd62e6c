"""Runs the app on uvicorn."""

import logging
import socket
import threading

import uvicorn

from rdet2 import Rdet2Error
from rdet2_service.app import create_app
from rdet2_service.models import Models
from rdet2_service.settings import Settings


def serve(settings: Settings) -> None:
    """Listens at once and loads meanwhile, so that `/healthz` answers during a long download or engine build."""
    models, listener = Models(settings), _listen(settings.host, settings.port)
    server = uvicorn.Server(uvicorn.Config(create_app(models), log_level="warning", server_header=False))
    failures: list[Exception] = []

    def load() -> None:
        try:
            models.load()
        except Exception as error:
            failures.append(error)
            server.should_exit = True
        else:
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            logging.getLogger("rdet2").info("Ready at http://%s:%d", host, listener.getsockname()[1])

    threading.Thread(target=load, name="loader", daemon=True).start()
    try:
        server.run([listener])
    finally:
        models.close()
    if failures:
        raise failures[0]


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise Rdet2Error(
            f"cannot listen on {host}:{port} ({error.strerror}): choose another --host or --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
