"""The routes, and the server that runs them."""

import contextlib
import socket
from collections.abc import AsyncIterator

import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, Request, Response

from jax_pruner.errors import PrunerError
from jax_pruner.serving import chats, paper
from jax_pruner.serving.gate import OWN_ROUTES, Gate
from jax_pruner.serving.replies import refuse, reply
from jax_pruner.serving.service import Service
from jax_pruner.serving.upstream import Upstream

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def create_app(service: Service, upstream: Upstream | None, key: str | None) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with upstream.client if upstream else contextlib.nullcontext():
            yield

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.add_middleware(Gate, service.limits, key, service.metrics)

    @app.get("/health")
    async def health() -> Response:
        status = "degraded" if service.batcher.is_failing else "healthy"
        return reply({"status": status, "head_loaded": True})

    @app.get("/metrics")
    async def metrics() -> Response:
        text = prometheus.generate_latest(service.metrics.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    @app.post("/prune")
    async def prune(request: Request) -> Response:
        return await paper.answer(service, request.state.body)

    @app.api_route("/{path:path}", methods=_METHODS)
    async def proxy(request: Request) -> Response:
        path, body = request.scope["path"].rstrip("/"), request.state.body
        if upstream is None or path in OWN_ROUTES:
            return refuse(404, "use GET /health, GET /metrics or POST /prune, or set --upstream")
        try:
            url = upstream.locate(request)
        except PrunerError as error:
            return refuse(400, str(error))
        if request.method == "POST" and url.path.rstrip("/").endswith(chats.PATHS):
            body = await chats.pruned(service, body)
        return await upstream.forward(request, url, body)

    return app


def bind(host: str, port: int) -> socket.socket:
    """Takes the port without listening yet: one in use is found before a model loads."""
    try:
        *kind, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.socket(*kind)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise PrunerError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    return bound


def create_server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        ws="none",
        log_config=None,
        access_log=False,  # A path or query may hold a credential.
        server_header=False,  # The upstream's pass through.
        date_header=False,
        timeout_keep_alive=75,  # Longer than clients', so that they are the ones to close.
        timeout_graceful_shutdown=30,
    )
    return uvicorn.Server(config)
