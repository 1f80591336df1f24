"""What every request passes: access, limits on bodies, and an end to work when its client goes."""

import asyncio
from dataclasses import dataclass

from fastapi import Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jax_pruner.serving import access, failures
from jax_pruner.serving.limits import Busy, Limits
from jax_pruner.serving.metrics import Metrics
from jax_pruner.serving.replies import refuse

OWN_ROUTES = {"/health": "health", "/metrics": "metrics", "/prune": "prune"}
_HUNG_UP = 499  # As in nginx; only metrics show it.


@dataclass
class _Exchange:
    scope: Scope
    receive: Receive
    deliver: Send
    held: int = 0  # Bytes of its body.
    status: int = _HUNG_UP
    is_answered: bool = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
        else:
            self.is_answered = not message.get("more_body")
        await self.deliver(message)

    async def answer(self, response: Response) -> None:
        await response(self.scope, self.receive, self.send)


class Gate:
    """ASGI middleware. Handlers find the body in `request.state.body`."""

    def __init__(self, app: ASGIApp, limits: Limits, key: str | None, metrics: Metrics) -> None:
        self._app, self._limits, self._key, self._metrics = app, limits, key, metrics
        self._held = 0  # Bytes in the bodies of all requests in progress.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        exchange, route = _Exchange(scope, receive, send), OWN_ROUTES.get(scope["path"], "proxy")
        try:
            is_open = route == "health" and scope["method"] == "GET"
            refusal = None if is_open else access.refusal(MutableHeaders(scope=scope), self._key)
            if refusal := refusal or await self._read_body(exchange):
                await exchange.answer(refusal)
            else:
                await self._serve(exchange)
        except Busy:
            await exchange.answer(refuse(429, "the queue is full"))
        except _HungUp:
            pass
        except Exception as error:  # Left to the server, its message would be logged.
            cause = failures.report("a request failed", error)
            if exchange.status == _HUNG_UP:
                await exchange.answer(refuse(500, cause))
        finally:
            self._held -= exchange.held
            self._metrics.requests.labels(route, exchange.status).inc()

    async def _read_body(self, exchange: _Exchange) -> Response | None:
        limits, chunks, has_more = self._limits, list[bytes](), True
        declared = int(MutableHeaders(scope=exchange.scope).get("content-length", 0))
        try:
            async with asyncio.timeout(limits.body_seconds):
                while max(declared, exchange.held) <= limits.body_bytes:
                    if exchange.held and self._held > limits.bodies_at_once * limits.body_bytes:
                        raise Busy
                    if not has_more:
                        exchange.scope.setdefault("state", {})["body"] = b"".join(chunks)
                        return None
                    message = await exchange.receive()
                    if message["type"] == "http.disconnect":
                        raise _HungUp
                    chunks.append(message.get("body", b""))
                    has_more = message.get("more_body", False)
                    exchange.held += len(chunks[-1])
                    self._held += len(chunks[-1])
        except TimeoutError:
            return refuse(408, f"the body took more than {limits.body_seconds:g} s to arrive")
        return refuse(413, f"the body is over the limit of {limits.body_bytes:,} bytes")

    async def _serve(self, exchange: _Exchange) -> None:
        """After the body, all that can be received is word that the client has gone."""
        handling = asyncio.ensure_future(self._app(exchange.scope, exchange.receive, exchange.send))
        leaving = asyncio.ensure_future(exchange.receive())
        try:
            await asyncio.wait([handling, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not handling.done() and not exchange.is_answered:
                raise _HungUp
            await handling
        finally:
            handling.cancel()
            leaving.cancel()


class _HungUp(Exception):
    """The client has gone."""
