"""A backbone's tokenizer, for which all text is plain text."""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Int

_SURROGATE = re.compile("[\ud800-\udfff]")
# Long text is tokenised in chunks, cut where no token can span: between a word and its line end.
_CHUNK_CHARS = 2**14
_SAFE_CUT = re.compile(r"(?<=[A-Za-z0-9])[\r\n]")
_CHUNKS_AT_ONCE = 16


class Tokens(NamedTuple):
    ids: Int[np.ndarray, "T"]
    starts: Int[np.ndarray, "T"]  # Each token's first character.


class Tokenizer:
    """Control tokens come only from `control_ids`, never from text that spells them."""

    def __init__(self, tokenizer_json: dict[str, Any]) -> None:
        spec = dict(tokenizer_json)
        spec.update(post_processor=None, truncation=None, padding=None)
        controls = [t for t in spec["added_tokens"] if t["special"] or t["content"].startswith("<")]
        for token in controls:
            token["special"] = True
        if (spec["pre_tokenizer"] or {}).get("prepend_scheme") == "first":
            spec["pre_tokenizer"]["prepend_scheme"] = "never"  # Text follows a control token.
        self.control_ids: dict[str, int] = {token["content"]: token["id"] for token in controls}
        self._backend = tokenizers.Tokenizer.from_str(json.dumps(spec))
        self._backend.encode_special_tokens = True
        # Task prefixes, role names and markers come up again and again.
        self._encode_short = functools.lru_cache(maxsize=512)(self._encode)

    def encode(self, text: str) -> Tokens:
        return self._encode_short(text) if len(text) < 2048 else self._encode(text)

    def count(self, texts: Sequence[str]) -> int:
        chunks = [chunk for text in texts for _, chunk in _chunks(text)]
        return sum(
            len(encoding)
            for first in range(0, len(chunks), _CHUNKS_AT_ONCE)
            for encoding in self._backend.encode_batch_fast(chunks[first : first + _CHUNKS_AT_ONCE])
        )

    def clip(self, text: str, tokens: int) -> str:
        """The start of `text`, up to that many tokens."""
        text = text[: 8 * tokens]
        starts = self.encode(text).starts
        return text[: starts[tokens]] if len(starts) > tokens else text

    def _encode(self, text: str) -> Tokens:
        chunks, ids, starts = list(_chunks(text)), [], []
        for first in range(0, len(chunks), _CHUNKS_AT_ONCE):
            offsets, texts = zip(*chunks[first : first + _CHUNKS_AT_ONCE], strict=True)
            for offset, encoding in zip(offsets, self._backend.encode_batch(texts), strict=True):
                ids.append(np.array(encoding.ids, np.int32))
                starts.append(offset + np.array([start for start, _ in encoding.offsets], np.int32))
        return Tokens(np.concatenate(ids), np.concatenate(starts))


def _chunks(text: str) -> Iterator[tuple[int, str]]:
    text, start = text if text.isascii() else _SURROGATE.sub("\ufffd", text), 0
    while len(text) - start > 2 * _CHUNK_CHARS:
        limit = start + 16 * _CHUNK_CHARS
        cut = _SAFE_CUT.search(text, start + _CHUNK_CHARS, limit)
        if (end := cut.start() if cut else limit) >= len(text):
            break
        yield start, text[start:end]
        start = end
    yield start, text[start:]
