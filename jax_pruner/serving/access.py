"""Who may use a server: those with its key or, if it has none, programs on this machine."""

import base64
import hmac
import ipaddress
import urllib.parse

from fastapi import Response
from starlette.datastructures import MutableHeaders

from jax_pruner.errors import PrunerError
from jax_pruner.serving.replies import refuse

KEY_HEADER = "x-pruner-key"


def check_binding(host: str, key: str | None) -> None:
    if key and not (key.isascii() and key.isprintable() and key == key.strip()):
        raise PrunerError("the API key must be printable ASCII, with no space at either end")
    if not key and not is_loopback(host):
        raise PrunerError(
            f"{host!r} is not a loopback address, so it needs a key: set JAX_PRUNER_API_KEY"
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refusal(headers: MutableHeaders, key: str | None) -> Response | None:
    """Takes the key out of `headers`, so that it never goes upstream."""
    if not key:
        del headers[KEY_HEADER]
        # A web page can post to loopback, under its own origin or by rebinding its name.
        urls = [f"//{headers.get('host', 'localhost')}", *headers.getlist("origin")]
        if all(map(_is_local, urls)):
            return None
        return refuse(403, "without an API key, Host and Origin must be localhost")
    for name in (KEY_HEADER, "authorization", "x-api-key"):
        if hmac.compare_digest(_secret_in(headers.get(name, "")), key.encode()):
            del headers[name], headers[KEY_HEADER]
            return None
    return refuse(401, "the server's API key is missing or wrong: send it as X-Pruner-Key")


def _is_local(url: str) -> bool:
    try:
        return is_loopback(urllib.parse.urlsplit(url).hostname or "")
    except ValueError:
        return False


def _secret_in(header: str) -> bytes:
    """Basic is for clients that take only a URL: `http://user:KEY@host`."""
    scheme, _, rest = header.partition(" ")
    if scheme.lower() != "basic":
        return (rest if scheme.lower() == "bearer" else header).encode()
    try:
        return base64.b64decode(rest).partition(b":")[2]
    except ValueError:
        return b""
