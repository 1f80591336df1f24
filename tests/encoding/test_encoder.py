from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner import PrunerError
from jax_pruner.encoding.packing import ALIGNMENT, pack, row_lengths
from jax_pruner.encoding.windows import Window
from jax_pruner.lines import count_lines, split_lines
from jax_pruner.trajectories import Call, Message

CALL = Call("bash", {"command": "cat notes"})
fragments = st.sampled_from(
    ["alpha", " beta", "\n", "\n\n", "\r\n", "    ", "错🙂", "\f", "x" * 90]
)
texts = st.lists(fragments, max_size=40).map("".join)
outputs = st.lists(texts, min_size=1, max_size=5)
rules = st.sampled_from(["pinned", "history"])


def chat(results, task="Find the needle.", system="Be brief."):
    messages = [Message("system", system), Message("user", task)]
    for text in results:
        messages += [Message("assistant", "Look.", (CALL,)), Message("tool", text, call=CALL)]
    return messages


def narrow(encoder, rule):
    window = Window(rule=rule, max_tokens=192, task_tokens=32, call_tokens=48, overlap_tokens=24)
    return replace(encoder, window=window)


def encode_all(encoder, messages):
    return encoder.encode(messages, [i for i, m in enumerate(messages) if m.role == "tool"])


def contexts(encoded, output):
    """For each window that marks the output, all tokens up to its last one there."""
    marking = (s for s in encoded.segments if (s.outputs == output).any())
    return [s.token_ids[: np.flatnonzero(s.outputs == output)[-1] + 1].tolist() for s in marking]


@given(outputs, rules)
def test_windows_fit_and_mark_each_line_once(encoder, results, rule):
    messages = chat(results)
    encoded = encode_all(narrow(encoder, rule), messages)
    assert all(len(s.token_ids) <= 192 and s.lines[-1] >= 0 for s in encoded.segments)
    whole = encoder.template.encode(messages)
    for index, message in enumerate(messages):
        if message.role == "tool" and message.text:
            marked = [n for s in encoded.segments for n in np.unique(s.lines[s.outputs == index])]
            assert marked == np.unique(whole.lines[whole.outputs == index]).tolist()
            assert marked[0] == 0
            assert marked[-1] < encoded.line_counts[index] == count_lines(message.text)


@given(outputs, texts, rules)
def test_later_turns_and_other_choices_change_no_context(encoder, results, later, rule):
    encoder = narrow(encoder, rule)
    longer = chat([*results, later])
    longer.insert(-2, Message("user", "Now do something else."))
    everything = encode_all(encoder, longer)
    for index in range(3, 2 + 2 * len(results), 2):
        assert contexts(encoder.encode(chat(results), [index]), index) == contexts(
            everything, index
        )


@pytest.mark.parametrize("rule", ["pinned", "history"])
def test_a_long_output_is_read_whole_in_windows_that_repeat_the_task(encoder, decode, rule):
    text = "".join(f"alpha {n} beta\n" for n in range(300))
    segments = encode_all(narrow(encoder, rule), chat([text], system="Rule. " * 900)).segments
    assert len(segments) > 10
    assert all("Find the needle." in decode(s.token_ids) for s in segments)
    assert "".join(decode(s.token_ids[s.lines >= 0]) for s in segments) == text
    line_before = split_lines(text)[segments[1].lines.max() - len(set(segments[1].lines)) + 1]
    assert decode(segments[1].token_ids[segments[1].lines < 0]).endswith(line_before)


def test_history_is_prefilled_once_and_no_further_than_needed(encoder, decode):
    messages = chat(["alpha\n", "beta\n", "gamma\n"])
    (segment,) = replace(encoder, window=Window(rule="history")).encode(messages, [3, 5]).segments
    assert decode(segment.token_ids).startswith("<|im_start|>system\nBe brief.")
    assert decode(segment.token_ids).endswith("beta\n")
    assert set(segment.outputs) == {-1, 3, 5}


def test_a_huge_line_costs_one_window(encoder):
    (segment,) = encode_all(encoder, chat(["a\n" + "xyz" * 70_000 + "\nb\n"])).segments
    assert set(segment.lines) == {-1, 0, 1, 2}


def test_a_task_inside_a_tool_output_is_pinned(encoder, decode):
    messages = chat(["alpha\n"], task="Read docs/PROBLEM.md and fix it.")
    reading = Call("bash", {"command": "cat docs/PROBLEM.md"})
    brief = Message("tool", "Dates are off by one.", call=reading)
    messages[2:2] = [Message("assistant", "", (reading,)), brief]
    assert "Dates are off by one." in decode(encoder.encode(messages, [5]).segments[0].token_ids)


def test_a_notice_does_not_displace_the_task(encoder, decode):
    messages = chat(["alpha\n", "beta\n"])
    messages.insert(4, Message("user", "Format error."))
    context = decode(encoder.encode(messages, [6]).segments[0].token_ids)
    assert "Find the needle." in context
    assert "Format error." in context


def test_a_window_must_leave_room_for_output():
    with pytest.raises(PrunerError, match="at most 3/4"):
        Window(max_tokens=512, task_tokens=400)


@given(outputs, rules, st.integers(1, 3))
def test_packing_keeps_segments_whole_and_lines_apart(encoder, results, rule, rows):
    encoded = encode_all(narrow(encoder, rule), chat(results))
    seen = []
    for batch, places in pack(
        [(s, encoded.line_counts) for s in encoded.segments], row_lengths(1024), rows
    ):
        assert batch.token_ids.shape in [(rows, 512), (rows, 1024)]
        for item, row, start in places:
            token_ids, indices, lines = encoded.segments[item]
            own = batch.segment_ids[row] == batch.segment_ids[row, start]
            assert start % ALIGNMENT == 0
            assert batch.token_ids[row, own].tolist() == token_ids.tolist()
            counts = [encoded.line_counts.get(index, 0) for index in indices]
            assert batch.line_counts[row, own].tolist() == counts
            line_ids = batch.line_ids[row, own]
            pairs = set(zip(indices, lines, strict=True))
            assert len(set(line_ids)) == len(pairs) == len(set(zip(line_ids, lines, strict=True)))
            assert set(line_ids) & set(batch.line_ids[row, ~own]) <= {-1}
            seen.append(item)
    assert sorted(seen) == list(range(len(encoded.segments)))
