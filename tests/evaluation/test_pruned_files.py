import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner.errors import PrunerError
from jax_pruner.evaluation.pruned_files import MAX_WORDS, surviving_lines

CODE = "def load(path):\n    text = read(path)\n\n    return parse(text, strict=True)\nx = 1\n"


@pytest.mark.parametrize(
    ("pruned", "kept"),
    [
        (CODE.replace("\n", "\r\n"), [1, 1, 1, 1, 1]),
        ("", [0, 0, 0, 0, 0]),
        ("def load(path):\n... 3 lines omitted ...\nx = 1", [1, 0, 0, 0, 1]),
        ("def load ( path text return parse text strict True", [1, 0, 0, 1, 0]),
        ("load\n\nreturn parse ( text strict True\nx = 1", [0, 0, 1, 1, 1]),
    ],
)
def test_lines_are_found_again(pruned, kept):
    assert surviving_lines(CODE, pruned).tolist() == kept


@given(st.lists(st.tuples(st.sampled_from(["}\n", "\n", "a = 1\n"]), st.booleans()), min_size=1))
def test_markers_tell_equal_lines_apart(lines):
    pruned = ""
    for is_kept, run in itertools.groupby(lines, lambda line: line[1]):
        texts = [text for text, _ in run]
        pruned += "".join(texts) if is_kept else f"(filtered {len(texts)} lines)\n"
    found = surviving_lines("".join(text for text, _ in lines), pruned)
    assert found.tolist() == [is_kept for _, is_kept in lines]


def test_too_much_to_align_is_refused():
    with pytest.raises(PrunerError, match="too long to align"):
        surviving_lines("a " * (MAX_WORDS + 1), "b " * MAX_WORDS)
