"""The server's own replies."""

import json
from typing import Any

from fastapi import Response

_KINDS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def reply(content: Any, status: int = 200) -> Response:
    """In ASCII, which can hold a lone surrogate."""
    return Response(json.dumps(content), status, media_type="application/json")


def refuse(status: int, cause: str) -> Response:
    """In a form that both OpenAI's and Anthropic's clients read."""
    kind = _KINDS.get(status, "invalid_request_error" if status < 500 else "api_error")
    error = {"type": kind, "message": f"jax-pruner: {cause}"}
    response = reply({"type": "error", "error": error}, status)
    if status == 429:
        response.headers["Retry-After"] = "1"
    return response
