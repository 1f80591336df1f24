import contextlib
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jax_pruner import PrunerError
from jax_pruner.trajectories import read_trajectory
from jax_pruner.trajectories.files import open_writer, read_rows
from jax_pruner.trajectories.rewriting import as_sent, rewrite_document
from tests import helpers
from tests.trajectories import samples

OLD = ['one\r\n"two" \\n\n错🙂\n', "four\nfive\n"]
NEW = ["(filtered 2 lines)\n错🙂\n", "five\n"]
every_format = pytest.mark.parametrize("sample", samples.FORMATS)


def texts_of(document):
    return [output.text for output in read_trajectory(document).outputs.values()]


@every_format
def test_outputs_are_found_without_wrappers_and_with_their_calls(sample):
    trajectory = read_trajectory(sample(OLD))
    found = [(o.text, o.call.arguments) for o in trajectory.outputs.values()]
    assert found == [(text, samples.arguments(n)) for n, text in enumerate(OLD)]
    assert next(m.text for m in trajectory.messages if m.role == "user") == samples.TASK


@every_format
def test_new_text_gives_the_file_that_the_scaffold_would_have_written(sample, tmp_path):
    (tmp_path / "in").write_text(samples.saved(sample, OLD))
    rows = list(read_rows(str(tmp_path / "in")))
    with open_writer(str(tmp_path / "out"), rows[0].record) as write:
        for record, found, *_ in rows:
            write(
                record, found.changes(dict(zip(found.outputs, NEW, strict=True))) if found else {}
            )
    assert (tmp_path / "out").read_text() == samples.saved(sample, NEW)


@every_format
def test_a_document_is_rewritten_in_a_copy(sample):
    document = sample(OLD)
    trajectory = read_trajectory(document)
    changes = trajectory.changes(dict(zip(trajectory.outputs, NEW, strict=True)))
    assert rewrite_document(document, changes) == sample(NEW)
    assert document == sample(OLD)


def places_in(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield value, key
        if isinstance(item, dict | list):
            yield from places_in(item)


@every_format
@settings(max_examples=40)
@given(data=st.data())
def test_a_damaged_document_is_read_or_refused_but_never_crashes(sample, data):
    document = copy.deepcopy(sample(OLD))
    for _ in range(2):
        parent, key = data.draw(st.sampled_from(list(places_in(document))))
        parent[key] = data.draw(st.sampled_from([None, 7, "", "x", [], {}, [[None]], {"a": []}]))
    with contextlib.suppress(PrunerError):
        trajectory = read_trajectory(document)
        same = trajectory.changes({i: output.text for i, output in trajectory.outputs.items()})
        assert rewrite_document(document, same) == document


def test_roles_are_read_however_they_are_typed():
    document = [message | {"role": f"{message['role'].title()} "} for message in helpers.turn("a")]
    assert read_trajectory(document).messages == read_trajectory(helpers.turn("a")).messages


def test_parallel_calls_are_paired_by_id():
    calls = [helpers.turn("", f"cat {name}", name)[0]["tool_calls"][0] for name in "abc"]
    answers = [{"role": "tool", "tool_call_id": name, "content": name} for name in "ca"]
    trajectory = read_trajectory([{"role": "assistant", "tool_calls": calls}, *answers])
    paired = {o.text: o.call.arguments["command"] for o in trajectory.outputs.values()}
    assert paired == {"c": "cat c", "a": "cat a"}


def test_a_result_that_was_logged_before_its_call_is_paired_too():
    (output,) = read_trajectory(helpers.turn("a", "ls")[::-1]).outputs.values()
    assert output.call.arguments == {"command": "ls"}


def test_a_long_result_has_a_head_and_a_tail_but_is_sent_as_one():
    wrap = (
        "<returncode>0</returncode>\n<warning>\nToo long.\n</warning><output_head>\n{}\n"
        "</output_head>\n<elided_chars>\n9 elided\n</elided_chars>\n"
        "<output_tail>\n{}\n</output_tail>"
    ).format
    trajectory = read_trajectory(helpers.turn(wrap("head", "tail")))
    assert [(o.text, o.part) for o in trajectory.outputs.values()] == [("head", 0), ("tail", 1)]
    assert [m.text for m in as_sent(trajectory.messages, {1: "H", 2: "T"})[1:]] == [wrap("H", "T")]


def test_a_person_who_speaks_after_a_code_block_is_not_a_tool():
    turns = samples.as_user_turns(["Thanks. Now:\n" * 50], samples.fenced, str)
    assert texts_of(turns) == []


def test_a_demonstration_is_not_the_run():
    document = samples.swe_agent_text(OLD)
    demo = samples.as_user_turns(["shown"], samples.fenced, "OBSERVATION:\n{}".format)
    document["history"][:0] = [message | {"is_demo": True} for message in demo]
    assert texts_of(document) == OLD


def test_a_step_row_has_one_output_and_its_labels_are_renumbered():
    row = {
        "history": [samples.USER, *helpers.turn("earlier")],
        "tool_call": {"name": "bash", "arguments": {"command": "ls"}},
        "tool_response": "a\fb\nc\nd\n",
        "kept_frags": [2, 4],
    }
    (output,) = read_trajectory(row).outputs.values()
    assert (output.path, output.call.name, output.kept_lines) == (
        ("tool_response",),
        "bash",
        (1, 3),
    )


def test_labels_count_the_wrapper_lines_too():
    turn = helpers.turn("<returncode>0</returncode>\n<output>\na\nb\n</output>", kept_lines=[1, 4])
    (output,) = read_trajectory(turn).labelled.values()
    assert output.labels.tolist() == [False, True]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"name": "left-pad", "version": 1}, "known format: its keys are 'name', 'version'"),
        ([samples.USER, {"content": "hi"}], "message 2: it has no 'role'"),
        ([{"role": "assistant", "tool_calls": 3}], "'tool_calls' is not a list"),
        ({"messages": [samples.USER], "x": json.loads("[" * 101 + "]" * 101)}, "100 levels"),
    ],
)
def test_what_cannot_be_read_says_why(document, cause):
    with pytest.raises(PrunerError, match=cause):
        read_trajectory(document)
