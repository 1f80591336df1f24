import gzip
import json

import pytest

from jax_pruner.lines import split_lines
from jax_pruner.trajectories.files import read_labelled
from tests import helpers
from tests.labelling.files import labels_in, rows_in

LISTING = "".join(f"src/part{n}.py\n" for n in range(1, 100))
OPEN = "cat src/part41.py"


def chat(output=LISTING, **label):
    return {"messages": [*helpers.turn(output, "ls", **label), *helpers.turn("", OPEN, "next")]}


def blocks(**label):
    def call(command):
        use = {"type": "tool_use", "id": command, "name": "bash", "input": {"command": command}}
        return {"role": "assistant", "content": [use]}

    result = {"type": "tool_result", "tool_use_id": "ls", "content": LISTING, **label}
    return {"messages": [call("ls"), {"role": "user", "content": [result]}, call(OPEN)]}


def label(tmp_path, rows, *options, out="out.jsonl"):
    source = helpers.write_jsonl(tmp_path / "in.jsonl", rows)
    return helpers.run("label", source, "-o", tmp_path / out, "--labeller", "hindsight", *options)


WRAPPED = f"<returncode>0</returncode>\n<output>\n{LISTING}</output>"
IN_PIECES = (
    f"<returncode>0</returncode>\n<output_head>\n{LISTING}\n</output_head>\n<elided_chars>9"
    "</elided_chars>\n<output_tail>\nthe end\n</output_tail>"
)
FORMATS = {
    "chat": chat(),
    "bare list": chat()["messages"],
    "string of JSON": {"messages": json.dumps(chat()["messages"])},
    "wrapper": chat(WRAPPED),
    "JSON result": chat(json.dumps({"returncode": 0, "output": LISTING})),
    "head and tail": chat(IN_PIECES),
    "text parts": chat([{"type": "text", "text": LISTING}, {"type": "text", "text": "more"}]),
    "blocks": blocks(),
    "user turns": {
        "messages": [
            {"role": "assistant", "content": "```bash\nls\n```"},
            {"role": "user", "content": WRAPPED},
            {"role": "assistant", "content": f"```bash\n{OPEN}\n```"},
            {"role": "user", "content": "<returncode>0</returncode>\n<output>\n</output>"},
        ]
    },
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_labels_that_extract_reads(tmp_path, name):
    for _ in range(2):  # The second run finds its own result.
        assert label(tmp_path, [FORMATS[name]], out="out.jsonl.gz").returncode == 0
        (trajectory,) = read_labelled([str(tmp_path / "out.jsonl.gz")])
        (output,) = trajectory.labelled.values()
        assert [split_lines(output.text)[n - 1] for n in output.kept_lines] == ["src/part41.py\n"]
        assert output.call.arguments == {"command": "ls"}


def test_a_chat_file_only_gains_labels(tmp_path):
    rows = [chat(WRAPPED) | {"licence": "错误\ud800"}, chat(kept_lines=[], label_confidence="x")]
    label(tmp_path, rows)
    rows[0]["messages"][1] |= {"kept_lines": [43], "labelled_by": "hindsight"}
    assert rows_in(tmp_path / "out.jsonl") == rows


def test_labels_survive_conversion(tmp_path):
    step = {"history": [], "tool_response": LISTING, "tool_call": {"name": "ls"}, "kept_frags": [2]}
    label(tmp_path, [blocks(kept_lines=[7], label_confidence="skeleton"), step])
    rows = rows_in(tmp_path / "out.jsonl")
    assert labels_in(rows) == [[7], [2]]
    assert rows[0]["messages"][1]["label_confidence"] == "skeleton"


def test_labels_in_the_output_stay(tmp_path):
    out = helpers.write_jsonl(tmp_path / "out.jsonl", [chat(kept_lines=[5], labelled_by="llm")])
    assert label(tmp_path, [chat(), chat()]).returncode == 0
    assert labels_in(rows_in(out)) == [[5], None, [41], None]


@pytest.mark.parametrize(
    ("old", "cause"),
    [
        (json.dumps(chat("another\n", kept_lines=[1])), "not in the input"),
        (json.dumps(chat(kept_lines=[2])), "label one output differently"),
        (json.dumps(chat(kept_lines=[1]))[:-9], "may hold labels"),
    ],
)
def test_an_output_whose_labels_would_be_lost_is_refused(tmp_path, old, cause):
    (out := tmp_path / "out.jsonl").write_text(old)
    result = label(tmp_path, [chat(kept_lines=[1])])
    assert (result.returncode, out.read_text()) == (2, old)
    assert cause in result.stderr


def test_an_input_is_never_replaced(tmp_path):
    assert "also an input" in label(tmp_path, [chat()], out="in.jsonl").stderr


def test_a_broken_row_is_named_and_the_rest_are_labelled(tmp_path):
    row = json.dumps(chat())
    (folder := tmp_path / "runs").mkdir()
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(f"\ufeff{row}\r\n\r\n{{x\r\n{row}".encode()))
    for _ in range(2):  # An output within the folder is no input.
        result = helpers.run("label", folder, "-o", folder / "o.jsonl", "--labeller", "hindsight")
        assert result.returncode == 1
        assert "a.jsonl.gz, line 3" in result.stderr
        assert labels_in(rows_in(folder / "o.jsonl")) == [[41], None] * 2
