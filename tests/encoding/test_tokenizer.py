"""Remembering words must give the library's own tokens, for every kind of tokenizer."""

import json
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers, trainers

from jax_pruner.encoding import tokenizer as tokenizer_module
from jax_pruner.encoding.tokenizer import Tokenizer

SOURCE = Path(tokenizer_module.__file__).read_text(encoding="utf-8")
PIECES = ["self", "a", "in", "7", " ", "    ", "\n", "\r\n", "\t", ":", "(", "'s", "é", "語", "🙂"]
LIKE_QWEN = (
    r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
KINDS = {
    "gpt2": (None, pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "qwen": (
        normalizers.NFC(),
        pre_tokenizers.Sequence(
            [pre_tokenizers.Split(tokenizers.Regex(LIKE_QWEN), "isolated"), BYTES]
        ),
    ),
    "prefix space": (None, pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "tokens that span words": (None, BYTES),
    "sentencepiece": (normalizers.Prepend("▁"), pre_tokenizers.Metaspace(prepend_scheme="never")),
    "no white space": (None, pre_tokenizers.Whitespace()),
}


@pytest.fixture(scope="module", params=KINDS)
def pair(request):
    library = tokenizers.Tokenizer(models.BPE(unk_token="?"))
    library.normalizer, library.pre_tokenizer = KINDS[request.param]
    alphabet = [*BYTES.alphabet(), *"".join(PIECES)]
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=alphabet, show_progress=False)
    library.train_from_iterator([SOURCE], trainer)
    return Tokenizer(json.loads(library.to_str())), library


def check(pair, text):
    ours, library = pair
    expected, (ids, starts) = library.encode(text), ours.encode(text)
    assert ids.tolist() == expected.ids
    assert starts.tolist() == [start for start, _ in expected.offsets]
    assert ours.count([text, text]) == 2 * len(ids)


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_gets_the_librarys_tokens(pair, text):
    check(pair, text)


def test_forgetting_changes_nothing(pair, monkeypatch):
    monkeypatch.setattr(tokenizer_module, "_REMEMBERED_CHARS", 500)
    for start in range(0, 2000, 300):
        check(pair, SOURCE[start:])
        assert sum(map(len, pair[0]._known)) <= 500 + len(SOURCE)
