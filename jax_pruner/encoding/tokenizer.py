"""A backbone's tokenizer, for which all text is plain text."""

import functools
import itertools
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
# An output is tokenised alone, in its prompt and once pruned, and code repeats itself. So tokens
# are remembered by the word: text up to a letter or digit that white space follows.
_WORD = re.compile(r"(?s).*?[A-Za-z0-9](?=[ \n])|.+")
_ALL = re.compile(r"(?s).+")
_SPANS_WORDS = re.compile("[A-Za-z0-9][ \n\u0120\u010a\u2581]")  # As vocabularies spell them.
_REMEMBERED_CHARS = 2**20
_TOKEN_BYTES = 8  # A remembered token is its id, and its start within the word.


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
        self._word = _WORD if self._words_stand_alone(spec) else _ALL
        self._known, self._known_chars = dict[str, bytes](), 0
        # Task prefixes, role names and markers come up again and again.
        self._encode_short = functools.lru_cache(maxsize=512)(self._encode)

    def encode(self, text: str) -> Tokens:
        return self._encode_short(text) if len(text) < 2048 else self._encode(text)

    def count(self, texts: Sequence[str]) -> int:
        words = (self._word.findall(chunk) for text in texts for _, chunk in _chunks(text))
        return sum(sum(map(len, self._look_up(some))) for some in words) // _TOKEN_BYTES

    def clip(self, text: str, tokens: int) -> str:
        """The start of `text`, up to that many tokens."""
        text = text[: 8 * tokens]
        starts = self.encode(text).starts
        return text[: starts[tokens]] if len(starts) > tokens else text

    def _encode(self, text: str) -> Tokens:
        parts = []
        for offset, chunk in _chunks(text):
            found = self._look_up(words := self._word.findall(chunk))
            tokens = np.frombuffer(bytearray().join(found), np.int32).reshape(-1, 2)
            word_starts = offset + _edges(words)[:-1]
            tokens[:, 1] += word_starts.repeat(np.diff(_edges(found)) // _TOKEN_BYTES)
            parts.append(tokens)
        return Tokens(*np.concatenate(parts).T)

    def _look_up(self, words: list[str]) -> list[bytes]:
        """New words are tokenised together, in order, so that each meets the next at a cut."""
        if self._known_chars > _REMEMBERED_CHARS:
            self._known, self._known_chars = {}, 0  # Another thread may still read the old one.
        known = self._known
        if new := list(dict.fromkeys(itertools.filterfalse(known.__contains__, words))):
            (encoding,) = self._backend.encode_batch(["".join(new)])  # This one frees the GIL.
            starts, edges = np.array([start for start, _ in encoding.offsets], int), _edges(new)
            firsts = np.searchsorted(starts, edges)
            starts -= edges[:-1].repeat(np.diff(firsts))
            data = np.array([encoding.ids, starts], np.int32).T.tobytes()
            spans = itertools.pairwise((firsts * _TOKEN_BYTES).tolist())
            known.update(zip(new, [data[start:stop] for start, stop in spans], strict=True))
            self._known_chars += edges[-1]
        return list(map(known.__getitem__, words))

    def _words_stand_alone(self, spec: dict[str, Any]) -> bool:
        """Not so if it adds a space before all text, or has tokens that span words."""
        vocabulary = [*spec["model"]["vocab"], *(t["content"] for t in spec["added_tokens"])]
        if spec["model"].get("type") != "BPE" or _SPANS_WORDS.search("\0".join(vocabulary)):
            return False
        whole, *words = self._backend.encode_batch(["a b\nc", "a", " b", "\nc"])
        return whole.ids == [token for word in words for token in word.ids]


def _edges(parts: Sequence[str] | Sequence[bytes]) -> Int[np.ndarray, "N+1"]:
    return np.fromiter(itertools.accumulate(map(len, parts), initial=0), int, len(parts) + 1)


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
