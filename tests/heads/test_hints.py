import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner.heads.hints.overlaps import OverlapHints
from jax_pruner.lines import count_lines
from jax_pruner.trajectories import read_trajectory
from tests import helpers

PIECES = [
    "\n",
    "\r\n",
    "\f",
    " ",
    "\t",
    "12:",
    "a.py:3:",
    "parseHeaders",
    "MAX_SIZE",
    "错",
    "\ud800",
]
TEXT = st.lists(st.sampled_from(PIECES), min_size=1, max_size=30).map("".join)


def line_hints(chat, wanted):
    return dict(OverlapHints.of(chat, wanted))


def messages(task, *outputs, command="cat notes"):
    turns = [message for output in outputs for message in helpers.turn(output, command)]
    return read_trajectory([{"role": "user", "content": task}, *turns]).messages


@given(TEXT, TEXT, TEXT, TEXT)
def test_each_line_gets_finite_hints_from_earlier_text_only(task, first, second, later):
    hints = line_hints(messages(task, first, second), [4])[4]
    assert hints.shape == (count_lines(second), OverlapHints.COUNT)
    assert np.isfinite(hints).all()
    longer = line_hints(messages(task, first, second, later), [2, 4, 6])
    np.testing.assert_array_equal(longer[4], hints)


def test_values_are_those_that_stored_heads_were_trained_on():
    earlier, output = "def parse_headers():\n", "1: def parse_headers():\n2:     return Header\n\n"
    hints = line_hints(messages("Fix the headers.", earlier, output, command="grep def"), [4])[4]
    log = np.log1p
    # Of the words `def` and `parse_headers`, the call has one and the earlier output both.
    np.testing.assert_allclose(
        hints[0, 4:8], [log(1) * 0.3, 1 / 3, log(1), log(0.09 / 2**0.5)], 1e-6
    )
    np.testing.assert_allclose(hints[0, 16:19], [log(1) * 1.3, 2 / 3, log(2)], 1e-6)
    assert not hints[1, :20].any()
    # The task shares no word with either line, but the stem `header` with both.
    np.testing.assert_allclose(hints[:, 21], [1 / 4, 1 / 3, 0], 1e-6)
    form = [1, 0, 0, *log([20, 1, 0, 3, 3, 2]), 0, 0]
    np.testing.assert_allclose(hints[0, 40:], form, 1e-6)
