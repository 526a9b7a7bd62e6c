"""The pages for people: the playground at `/`, and Swagger UI at `/docs`.

Every address in them is relative, so they work behind any path prefix.
"""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.staticfiles import StaticFiles

POLICY = {
    "default-src": "'none'",
    "script-src": "'self'",
    "style-src": "'self'",
    "connect-src": "'self'",
    "img-src": "'self' blob: data:",
    "base-uri": "'none'",
    "form-action": "'none'",
    "frame-ancestors": "'none'",
}
HEADERS = {
    "Content-Security-Policy": "; ".join(f"{directive} {sources}" for directive, sources in POLICY.items()),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # revalidate, so that an upgrade never mixes old scripts with a new page
}


def mount(app: FastAPI) -> None:
    """`app` must be made with `docs_url=None`: FastAPI's own page loads from a CDN."""
    files = StaticFiles(directory=Path(__file__).with_name("static"), packages=[("fastapi_offline", "static")])

    # A route, where a Mount would hide from the request metrics.
    @app.get("/static/{name}", include_in_schema=False)
    async def static(request: Request, name: str) -> Response:
        response = await files.get_response(name, request.scope)
        response.headers.update(HEADERS)
        return response

    @app.get("/", include_in_schema=False)
    async def playground(request: Request) -> Response:
        return await static(request, "playground.html")

    @app.get("/docs", include_in_schema=False)
    async def docs(request: Request) -> Response:
        return await static(request, "docs.html")
