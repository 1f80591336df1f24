"""Passes requests to one server, and its replies back as they arrive."""

import re
import urllib.parse
from collections.abc import Collection, Iterable

import httpx2
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from jax_pruner.errors import PrunerError
from jax_pruner.serving import failures
from jax_pruner.serving.replies import refuse

Headers = list[tuple[bytes, bytes]]

# These concern one connection only (RFC 9110, 7.6.1).
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization"),
    *(b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
}
_SET_AFRESH = {b"host", b"content-length", b"expect"}
_CLIMBS = re.compile(r"(?:^|[/\\])\.\.(?:[/\\;]|$)")


class Upstream:
    def __init__(self, url: str) -> None:
        try:
            self._base = base = httpx2.URL(url)
        except httpx2.InvalidURL as error:
            raise PrunerError("--upstream is not a valid URL") from error
        if base.scheme not in ("http", "https") or not base.host:
            raise PrunerError("--upstream must start with http:// or https:// and a host")
        if base.userinfo or base.query or base.fragment:
            raise PrunerError("--upstream takes no password or query: clients send their own")
        # A model may think for long. The wait ends when the client hangs up.
        self.client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=30), limits=httpx2.Limits(max_connections=None)
        )

    def locate(self, request: Request) -> httpx2.URL:
        """Only the path and query come from the request, and stay under the upstream's path."""
        path, query = request.scope["raw_path"], request.scope["query_string"]
        if not path.startswith(b"/") or _CLIMBS.search(urllib.parse.unquote(path)):
            raise PrunerError("the path must start with / and hold no '..'")
        base = self._base.raw_path.rstrip(b"/")
        if path.startswith(b"/v1/"):  # OpenAI's base URLs end with it, and Anthropic's do not.
            base = base.removesuffix(b"/v1")
        try:
            return self._base.copy_with(raw_path=base + path + (query and b"?" + query))
        except (httpx2.InvalidURL, UnicodeError) as error:
            raise PrunerError("the path is not valid") from error

    async def forward(self, request: Request, url: httpx2.URL, body: bytes) -> Response:
        # Built apart from the client, which would add its own headers and other users' cookies.
        headers = _end_to_end(request.scope["headers"], _SET_AFRESH)
        outgoing = httpx2.Request(request.method, url, headers=headers, content=body)
        try:
            return _Relay(await self.client.send(outgoing, stream=True))
        except httpx2.TransportError as error:
            cause = failures.report("the upstream did not answer", error)
            return refuse(502, f"the upstream did not answer: {cause}")


class _Relay(Response):
    def __init__(self, source: httpx2.Response) -> None:
        super().__init__(status_code=source.status_code)
        self._source, self.raw_headers = source, _end_to_end(source.headers.raw)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """If the upstream breaks off, so does this: a cut reply must not look complete."""
        start = {"status": self.status_code, "headers": self.raw_headers}
        try:
            await send({"type": "http.response.start", **start})
            async for chunk in self._source.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            await self._source.aclose()


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], without: Collection[bytes] = ()) -> Headers:
    headers = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in headers if name == b"connection").lower()
    dropped = {*_HOP_BY_HOP, *without, *map(bytes.strip, listed.split(b","))}
    return [(name, value) for name, value in headers if name not in dropped]
