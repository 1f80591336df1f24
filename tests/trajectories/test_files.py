import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner import PrunerError
from jax_pruner.trajectories import limits
from jax_pruner.trajectories.files import open_output, read_labelled, read_rows
from jax_pruner.trajectories.rewriting import rewrite_source
from tests import helpers
from tests.trajectories import samples

ROWS = [samples.openai([text]) for text in ("first\n", "second é\n")]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
LAYOUTS = {
    "jsonl": "\n".join(LINES) + "\n",
    "no final line end": "\n".join(LINES),
    "bom, crlf and blank lines": "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n \r\n",
    "joined files with boms": "".join(f"\ufeff{line}\n" for line in LINES),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "indented documents": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "bare lists": "\n".join(json.dumps(row["messages"]) for row in ROWS),
    "array of bare lists": json.dumps([row["messages"] for row in ROWS]),
}


@pytest.fixture
def read(tmp_path):
    def rows_of(content):
        (tmp_path / "in").write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_rows(str(tmp_path / "in")))

    return rows_of


def outputs_of(rows):
    return [[o.text for o in row.trajectory.outputs.values()] for row in rows if row.trajectory]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_the_same_and_loses_nothing(read, layout, pack):
    rows = read(pack(LAYOUTS[layout].encode()))
    assert outputs_of(rows) == [["first\n"], ["second é\n"]]
    assert "".join(row.record.source for row in rows) == LAYOUTS[layout]
    assert not any(row.errors for row in rows)


def test_one_message_a_line_is_one_trajectory(read):
    messages = samples.openai(["a", "b"])["messages"]
    assert outputs_of(read("\n".join(map(json.dumps, messages)))) == [["a", "b"]]


def test_joined_logs_are_told_apart(read):
    first, second = (samples.saved(samples.codex, [text]) for text in "ab")
    assert outputs_of(read(first + second.replace('"id": "s"', '"id": "t"'))) == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (LINES[0][:40].encode(), "not valid JSON"),
        (b'{"messages": [', "not valid JSON: cut short"),
        (b"42", "not a JSON object"),
        (b'{"other": 1}', "not a trajectory in a known format"),
        (LINES[1].encode("latin-1"), "not valid UTF-8"),
        (b'{"a":' * 100_000, "nested more than 100 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_row_is_named_and_spoils_no_other(read, broken, cause):
    content = b"\n".join([LINES[0].encode(), broken, LINES[1].encode(), b""])
    rows = read(content)
    (error,) = [error for row in rows for error in row.errors]
    assert f"line 2: {cause}" in error
    assert len(outputs_of(rows)) == 2
    assert "".join(row.record.source for row in rows).encode(errors="surrogateescape") == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\ufeff\n\n", "is empty"),
        ("id,text\n1,hello\n", "line 1: not valid JSON"),
        (LINES[0].encode("utf-16"), "not valid UTF-8"),
        (json.dumps(ROWS)[:-1], "never closed"),
        (gzip.compress(LAYOUTS["jsonl"].encode(), mtime=0)[:-9], "damaged gzip"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(read, content, cause):
    with pytest.raises(PrunerError, match=cause):
        read(content)


def test_the_size_limit_is_on_a_row_and_not_on_the_file(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CHARS", 2**20)
    half, double = (json.dumps(samples.openai(["x" * 2**power])) + "\n" for power in (19, 21))
    assert len(outputs_of(read(half * 5))) == 5
    with pytest.raises(PrunerError, match=r"line 2: .* over the limit of 1 MiB"):
        read(half + double)


SPELLINGS = ["a", "é", "\\u00e9", "\\u00E9", "/", "\\/", "\\\\n", '\\"', "\\r", "\\ud83d", "🙂"]
spelled_lines = st.lists(st.sampled_from(SPELLINGS), max_size=4).map("".join)


@given(st.lists(spelled_lines, min_size=1, max_size=5, unique_by=lambda s: json.loads(f'"{s}"')))
def test_kept_lines_and_other_values_keep_their_spelling(lines):
    def source(lines):
        return '{"n": 1.50e0 , "t":"' + "".join(f"{s}\\n" for s in lines) + '","u":"\\u0041"}'

    shorter = source(lines[1:])
    assert rewrite_source(source(lines), {("t",): json.loads(shorter)["t"]}) == shorter


def test_an_output_appears_whole_or_not_at_all(tmp_path):
    (target := tmp_path / "out.jsonl").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), open_output(str(target)) as stream:
        stream.write("half")
        raise KeyboardInterrupt
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(target, "earlier")]


def test_labels_are_read_from_other_formats_in_a_folder(tmp_path):
    document = samples.anthropic(["a\nb\n"])
    document["messages"][-1]["content"][0]["kept_lines"] = [2]
    helpers.write_jsonl(tmp_path / "run.jsonl", [document, samples.sharegpt(["unlabelled"])])
    (trajectory,) = read_labelled([str(tmp_path)])
    assert [output.labels.tolist() for output in trajectory.labelled.values()] == [[False, True]]
