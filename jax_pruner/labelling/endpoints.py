"""Anthropic's API and OpenAI-compatible ones, through their official clients.

The clients retry timeouts, rate limits and server errors themselves, and honour Retry-After.
"""

import abc
import importlib
import os
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from jax_pruner.errors import PrunerError
from jax_pruner.labelling.costs import Tokens
from jax_pruner.labelling.prompt import SCHEMA

MAX_REPLY_TOKENS = 8192
_HOPELESS = (401, 402, 403, 404)  # The key, the credit, the model or the address is wrong.
_NO_KEY = "no-key-was-given"


class Answer(NamedTuple):
    text: str
    unfinished: str | None  # Why it stopped, if not because it was done.
    tokens: Tokens | None


class RequestFailed(Exception):
    def __init__(self, cause: str, is_hopeless: bool = False) -> None:
        super().__init__(cause)
        self.is_hopeless = is_hopeless


class Endpoint(abc.ABC):
    PACKAGE: ClassVar[str]
    CLIENT: ClassVar[str]
    URL: ClassVar[str]

    def __init__(
        self, model: str, base_url: str | None, key_variable: str | None, extra: Mapping[str, Any]
    ) -> None:
        """The provider's own key goes to a `base_url` only if `key_variable` names it."""
        prefix = self.PACKAGE.upper()
        self.model, self._extra = model, extra
        self._url = base_url or os.environ.get(f"{prefix}_BASE_URL") or self.URL
        self._key_variable = key_variable or (None if base_url else f"{prefix}_API_KEY")
        address = re.match(r"(?i)https?://(?:[^/?#]*@)?([^/?#@\s]+)(?:[/?#]|$)", self._url)
        if not address:
            raise PrunerError("the base URL must be like https://host/path")
        self.host = address[1]

    def prepare(self, retries: int) -> None:
        """Makes the client, which sends nothing."""
        try:
            self._sdk = importlib.import_module(self.PACKAGE)
        except ModuleNotFoundError:
            raise PrunerError("this labeller needs: pip install 'jax-pruner[label]'") from None
        self._key = _read_key(self._key_variable) if self._key_variable else _NO_KEY
        try:
            self._client = getattr(self._sdk, self.CLIENT)(
                api_key=self._key,
                base_url=self._url,
                max_retries=retries,
                # A redirect would carry the key and the text to a host that nobody accepted.
                http_client=self._sdk.DefaultHttpxClient(follow_redirects=False),
            )
        except Exception as error:  # Each client's HTTP library has its own for a bad URL.
            raise PrunerError(f"the client could not be made: {self._scrub(error)}") from None

    def ask(self, instructions: str, question: str) -> Answer:
        try:
            return self._ask(instructions, question)
        except self._sdk.APIStatusError as error:
            status = error.status_code
            cause = f"{self.host} answered {status}: {self._scrub(error.body or error.message)}"
            raise RequestFailed(cause, status in _HOPELESS or status < 400) from None
        except self._sdk.APIError as error:
            cause = self._scrub(error.__cause__ or error)
            raise RequestFailed(f"no answer from {self.host}: {cause}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise RequestFailed(f"{self.host} does not answer as {self.CLIENT} does") from None

    @abc.abstractmethod
    def _ask(self, instructions: str, question: str) -> Answer: ...

    def _scrub(self, said: object) -> str:
        """Servers do quote a wrong key back, whole or in part."""
        text = " ".join(str(said)[:4000].split())
        secrets = [self._key, *re.findall(r"//[^/:@]*:([^/]+)@", self._url)]
        for secret in [*secrets, *map(urllib.parse.unquote, secrets)]:
            size = min(len(secret), 8)
            pieces = (re.escape(secret[at : at + size]) for at in range(len(secret) - size + 1))
            text = re.sub(rf"[\w*.+/=-]*(?:{'|'.join(pieces)})[\w*.+/=-]*", "[key]", text[:600])
        return text[:300]


class Anthropic(Endpoint):
    PACKAGE, CLIENT, URL = "anthropic", "Anthropic", "https://api.anthropic.com"

    def _ask(self, instructions: str, question: str) -> Answer:
        extra = dict(self._extra)
        reply = self._client.messages.create(
            model=self.model,
            max_tokens=MAX_REPLY_TOKENS,
            system=instructions,
            messages=[{"role": "user", "content": question}],
            output_config={"format": {"type": "json_schema", "schema": SCHEMA}}
            | extra.pop("output_config", {}),
            extra_body=extra,
        )
        return Answer(
            "".join(block.text for block in reply.content if block.type == "text"),
            None if reply.stop_reason == "end_turn" else self._scrub(reply.stop_reason),
            reply.usage and Tokens(int(reply.usage.input_tokens), int(reply.usage.output_tokens)),
        )


class OpenAI(Endpoint):
    PACKAGE, CLIENT, URL = "openai", "OpenAI", "https://api.openai.com/v1"

    def _ask(self, instructions: str, question: str) -> Answer:
        schema = {"name": "kept_lines", "strict": True, "schema": SCHEMA}
        limit = {} if "max_tokens" in self._extra else {"max_completion_tokens": MAX_REPLY_TOKENS}
        reply = self._client.chat.completions.create(
            model=self.model,
            messages=[
                {"role": "system", "content": instructions},
                {"role": "user", "content": question},
            ],
            response_format={"type": "json_schema", "json_schema": schema},
            extra_body=self._extra,
            **limit,
        )
        choice, usage = reply.choices[0], reply.usage
        is_cut = choice.finish_reason in ("length", "content_filter")
        return Answer(
            str(choice.message.content or ""),
            "refusal" if choice.message.refusal else choice.finish_reason if is_cut else None,
            usage and Tokens(usage.prompt_tokens or 0, usage.completion_tokens or 0),
        )


def _read_key(variable: str) -> str:
    # The name is shown only if it cannot be a key that was given in its place.
    name = variable if re.fullmatch(r"[A-Z_]+\d{0,2}[A-Z_]*", variable) else "of --api-key-env"
    if not (key := os.environ.get(variable, "").strip()):
        raise PrunerError(f"put the API key in the environment variable {name}")
    if not re.fullmatch(r"[!-~]+", key):
        raise PrunerError(f"the environment variable {name} holds characters that no key has")
    return key
