import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner import PrunerError
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.packing import ALIGNMENT, pack, row_lengths
from jax_pruner.encoding.windows import Window
from jax_pruner.hub import ModelFiles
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
    marking = (s for s in encoded if (s.outputs == output).any())
    return [s.token_ids[: np.flatnonzero(s.outputs == output)[-1] + 1].tolist() for s in marking]


@given(outputs, rules)
def test_windows_fit_and_mark_each_line_once(encoder, results, rule):
    messages = chat(results)
    encoded = encode_all(narrow(encoder, rule), messages)
    assert all(len(s.token_ids) <= 192 and s.lines[-1] >= 0 for s in encoded)
    whole = encoder.template.encode(messages)
    for index, message in enumerate(messages):
        if message.role == "tool" and message.text:
            marked = [n for s in encoded for n in np.unique(s.lines[s.outputs == index])]
            assert marked == np.unique(whole.lines[whole.outputs == index]).tolist()
            assert marked[0] == 0
            counts = {int(n) for s in encoded for n in s.line_counts[s.outputs == index]}
            assert counts == {count_lines(message.text)} and marked[-1] < min(counts)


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
    segments = encode_all(narrow(encoder, rule), chat([text], system="Rule. " * 900))
    assert len(segments) > 10
    assert all("Find the needle." in decode(s.token_ids) for s in segments)
    assert "".join(decode(s.token_ids[s.lines >= 0]) for s in segments) == text
    line_before = split_lines(text)[segments[1].lines.max() - len(set(segments[1].lines)) + 1]
    assert decode(segments[1].token_ids[segments[1].lines < 0]).endswith(line_before)


def test_history_is_prefilled_once_and_no_further_than_needed(encoder, decode):
    messages = chat(["alpha\n", "beta\n", "gamma\n"])
    (segment,) = replace(encoder, window=Window(rule="history")).encode(messages, [3, 5])
    assert decode(segment.token_ids).startswith("<|im_start|>system\nBe brief.")
    assert decode(segment.token_ids).endswith("beta\n")
    assert set(segment.outputs) == {-1, 3, 5}


def test_a_huge_line_costs_one_window(encoder):
    (segment,) = encode_all(encoder, chat(["a\n" + "xyz" * 70_000 + "\nb\n"]))
    assert set(segment.lines) == {-1, 0, 1, 2}


def test_a_task_inside_a_tool_output_is_pinned(encoder, decode):
    messages = chat(["alpha\n"], task="Read docs/PROBLEM.md and fix it.")
    reading = Call("bash", {"command": "cat docs/PROBLEM.md"})
    brief = Message("tool", "Dates are off by one.", call=reading)
    messages[2:2] = [Message("assistant", "", (reading,)), brief]
    assert "Dates are off by one." in decode(encoder.encode(messages, [5])[0].token_ids)


def test_a_notice_does_not_displace_the_task(encoder, decode):
    messages = chat(["alpha\n", "beta\n"])
    messages.insert(4, Message("user", "Format error."))
    context = decode(encoder.encode(messages, [6])[0].token_ids)
    assert "Find the needle." in context
    assert "Format error." in context


def test_a_window_must_leave_room_for_output():
    with pytest.raises(PrunerError, match="at most 3/4"):
        Window(max_tokens=512, task_tokens=400)


@given(outputs, rules, st.integers(1, 3))
def test_packing_keeps_segments_whole_and_lines_apart(encoder, results, rule, rows):
    encoded = encode_all(narrow(encoder, rule), chat(results))
    seen = []
    for batch, places in pack(encoded, row_lengths(1024), rows):
        assert batch.token_ids.shape in [(rows, 512), (rows, 1024)]
        for item, row, start in places:
            token_ids, indices, lines, counts = encoded[item]
            own = batch.segment_ids[row] == batch.segment_ids[row, start]
            assert start % ALIGNMENT == 0
            assert batch.token_ids[row, own].tolist() == token_ids.tolist()
            assert batch.line_counts[row, own].tolist() == counts.tolist()
            line_ids = batch.line_ids[row, own]
            pairs = set(zip(indices, lines, strict=True))
            assert len(set(line_ids)) == len(pairs) == len(set(zip(line_ids, lines, strict=True)))
            assert set(line_ids) & set(batch.line_ids[row, ~own]) <= {-1}
            seen.append(item)
    assert sorted(seen) == list(range(len(encoded)))


# As in Qwen3's, reasoning is shown only from the last turn of some role on.
SINCE_THE_USER = """{% set ns = namespace(last=0) %}
{% for m in messages %}{% if m.role == "ROLE" %}{% set ns.last = loop.index0 %}{% endif %}
{% endfor %}{% for m in messages %}<|im_start|>{{ m.role }}
{% if loop.index0 >= ns.last %}{{ m.reasoning_content }}{% endif %}{{ m.content }}<|im_end|>
{% endfor %}"""
# As Llama 3.1's: one call a turn, and tool text as a JSON string.
ONE_CALL_AND_JSON = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.tool_calls and m.tool_calls | length > 1 %}{{ raise_exception("single tool-calls") }}
{% elif m.tool_calls %}{{ m.tool_calls[0].function | tojson }}
{% elif m.role == "tool" %}{{ m.content | FILTER }}{% else %}{{ m.content }}{% endif %}<|im_end|>
{% endfor %}"""


def with_template(tiny_backbone, source):
    return Encoder.load(ModelFiles.open(tiny_backbone), Window("history"), source)


@pytest.mark.parametrize(("role", "windows"), [("user", 2), ("assistant", 3)])
def test_each_output_is_read_as_its_own_request_showed_it(tiny_backbone, decode, role, windows):
    encoder = with_template(tiny_backbone, SINCE_THE_USER.replace("ROLE", role))
    messages = chat(["alpha\n", "beta\n", "gamma\n"])
    for index in (2, 4, 6):
        messages[index] = Message("assistant", "delta\nLook.", (CALL,), reasoning="delta")
    messages.insert(6, Message("user", "Go on."))
    everything = encode_all(encoder, messages)
    assert len(everything) == windows
    for index in (3, 5, 8):
        request = encoder.template.encode(messages[: index + 1])
        (context,) = contexts(everything, index)
        assert context == request.token_ids[: len(context)].tolist()
        assert "delta" in decode(context)


@pytest.mark.parametrize("spelling", ["tojson", "trim"])
def test_outputs_are_read_as_the_template_spells_them(tiny_backbone, decode, spelling):
    encoder = with_template(tiny_backbone, ONE_CALL_AND_JSON.replace("FILTER", spelling))
    text, other = '\n  say "alpha"\n\tbeta 错\n\n', Call("bash", {"command": "ls"})
    answers = [Message("tool", "gamma", call=CALL), Message("tool", text, call=other)]
    messages = [Message("user", "Go."), Message("assistant", "", (CALL, other)), *answers]
    (window,) = encoder.encode(messages, [3])
    assert '"cat notes"' in decode(window.token_ids) and '"ls"' in decode(window.token_ids)
    expected = json.dumps(text, ensure_ascii=False)[1:-1] if spelling == "tojson" else text.strip()
    assert decode(window.token_ids[window.lines >= 0]) == expected
    assert "beta" in decode(window.token_ids[window.lines == 2])
