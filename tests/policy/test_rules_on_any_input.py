"""What holds for every rule that keeps lines, whatever the text and however much of it."""

import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner.lines import count_lines
from jax_pruner.policy.guards import guarded_lines, whole_outputs
from jax_pruner.policy.guards.long_json import split_points
from jax_pruner.policy.guards.structure import needed_lines, spread
from jax_pruner.policy.guards.usage import used_lines
from jax_pruner.policy.reasons import Reason
from jax_pruner.trajectories import Call, Message

PIECES = [
    *"\n\n\n\r\t\f {}[]()\"'\\/,:^-İ\ud83d²",
    *("\x1b[0m", "12", "    ", "a.py", "def f():", "Error: ", '  File "a", line 1', "1 failed"),
    *("sed -i ", "s/a/b/", "cat ", " > ", "<<EOF", ".replace(", "--- FAIL: ", "warning: ", "a  1"),
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=60).map("".join)


def turn(command, text):
    call = Call("bash", {"command": command})
    return [Message("assistant", command, (call,)), Message("tool", text, call=call)]


def apply_all(messages):
    wanted = [index for index, message in enumerate(messages) if message.role == "tool"]
    whole_outputs(messages)
    guarded, used = guarded_lines(messages, wanted), used_lines(messages, wanted)
    for index in wanted:
        text = messages[index].text
        split_points(text)
        assert guarded[index].dtype == used[index].dtype == np.uint8
        assert guarded[index].shape == used[index].shape == (count_lines(text),)
        spread(np.arange(count_lines(text), dtype=float), needed_lines(text))


@given(TEXTS, TEXTS, TEXTS)
def test_each_line_gets_one_answer(task, command, text):
    apply_all([Message("user", task), *turn(command, text), *turn(text, command)])


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=2, max_size=4))
def test_an_output_alone_gets_the_same_guards_as_in_a_longer_chat(turns):
    messages = [message for pair in turns for message in turn(*pair)]
    assert whole_outputs(messages[:4], [3]).get(3) == whole_outputs(messages).get(3)
    assert (guarded_lines(messages[:4], [3])[3] == guarded_lines(messages, [1, 3])[3]).all()


@pytest.mark.parametrize(
    "unit", ["a", " ", "1", "a.", "a ", "[", '"', "\\", "a:1", "-", "e: (", "`"]
)
def test_a_very_long_line_takes_little_time(unit):
    line, start = unit * (200_000 // len(unit)), time.process_time()
    edit = f"sed -i 's/{line}/b/' a.py; f.write(f.read().replace({line}"
    apply_all(
        [
            Message("user", line),
            Message("user", "Mend a."),
            *turn("cat a.py", line),
            *turn(edit, ""),
        ]
    )
    assert time.process_time() - start < 10


def test_reasons_keep_their_stored_values():
    assert [reason.value for reason in Reason] == list(range(1, len(Reason) + 1))
    assert Reason(5) is Reason.ERROR and all(reason.description for reason in Reason)
