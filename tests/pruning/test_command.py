import gzip
import io
import json
import shutil
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests import helpers
from tests.pruning.texts import chat, noise, signal
from tests.trajectories import samples

OUTPUTS = [noise(20) + "é/" + signal(5) + noise(20), noise(30, 1).replace("\n", "\r\n")]


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def restore(*arguments, status=0):
    result = helpers.run("restore", *arguments)
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture
def every_format(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for sample in samples.FORMATS:
        text = "\ufeff" + samples.saved(sample, OUTPUTS).replace("\n", "\r\n")
        (folder / f"{sample.__name__}.json").write_bytes(text.replace("e9/", "E9\\/").encode())
    return files_in(folder)


@pytest.fixture
def runs(tmp_path):
    return helpers.write_jsonl(tmp_path / "in.jsonl", map(helpers.labelled_trajectory, range(5)))


def test_threshold_zero_changes_no_byte(prune_command, every_format):
    prune_command("in", "-o", "out", "--threshold", 0)
    assert files_in("out") == every_format


def test_every_format_is_pruned_once_and_restored_to_the_byte(prune_command, every_format):
    figures = json.loads(prune_command("in", "-o", "out", "--sidecar", "side.gz", "--json").stdout)
    assert figures["outputs_shortened"] == figures["outputs"] == 2 * len(samples.FORMATS)
    assert all(len(text) < len(every_format[name]) for name, text in files_in("out").items())
    prune_command("out", "-o", "again")
    assert files_in("again") == files_in("out")
    restore("out", "--sidecar", "side.gz", "-o", "back")
    assert files_in("back") == every_format


def test_parquet_is_pruned_and_restored(prune_command):
    pq.write_table(pa.Table.from_pylist([samples.openai(OUTPUTS)] * 3), "in.parquet")
    prune_command("in.parquet", "-o", "out.parquet", "--sidecar", "side")
    pruned = pq.read_table("out.parquet").to_pylist()
    assert pruned[2]["messages"][-1]["content"] == "(filtered 30 lines: 1-30)\r\n"
    restore("out.parquet", "--sidecar", "side", "-o", "back.parquet")
    assert pq.read_table("back.parquet").equals(pq.read_table("in.parquet"))


def test_gzip_pipes_and_files_agree_and_nothing_else_is_written(prune_command, runs):
    summary = prune_command(runs, "-o", "out.jsonl.gz").stderr
    piped = prune_command(stdin=gzip.compress(runs.read_bytes())).stdout
    assert files_in(".").keys() == {"in.jsonl", "out.jsonl.gz"}
    assert gzip.decompress(Path("out.jsonl.gz").read_bytes()).decode() == piped
    assert "Shortened 15 of 15 tool outputs in 5 trajectories" in summary


def test_rows_restore_in_any_order_but_not_once_edited(prune_command, runs):
    rows = prune_command(runs, "--sidecar", "side").stdout.splitlines(keepends=True)
    Path("some.jsonl").write_text("".join(rows[::-2]))
    restored = restore("some.jsonl", "--sidecar", "side").stdout
    assert restored.splitlines() == runs.read_text().splitlines()[::-2]
    Path("some.jsonl").write_text(rows[0] + rows[1].replace("needle", "nail"))
    refused = restore("some.jsonl", "--sidecar", "side", "-o", "back.jsonl", status=2)
    assert "line 2: not in side" in refused.stderr and not Path("back.jsonl").exists()


def test_rows_that_prune_alike_get_their_own_originals(prune_command):
    source = helpers.write_jsonl(Path("in.jsonl"), [chat(noise(30, seed)) for seed in range(3)])
    prune_command(source, "-o", "out.jsonl", "--sidecar", "side")
    assert len(set(Path("out.jsonl").read_text().splitlines())) == 1
    assert restore("out.jsonl", "--sidecar", "side").stdout == source.read_text()


@pytest.mark.parametrize(
    "options",
    [
        ["--threshold", 0.9],
        ["--budget", 900, "--keep-used"],
        ["--keep-last", 1, "--marker", "[{n} cut]"],
        ["--exclude-tool", "read,bash"],
    ],
)
def test_saved_scores_give_what_a_second_prefill_would(prune_command, runs, options):
    first = prune_command(runs, "--save-scores", "scores", "--keep-last", 2).stdout
    assert "needle" not in Path("scores").read_text()
    again = prune_command(runs, "--scores", "scores", *options).stdout
    assert again == prune_command(runs, *options).stdout != first


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace('"version": 2', '"version": 3'), "format version 3"),
        (lambda text: text.replace("jax-pruner scores", "other"), "not a jax-pruner scores file"),
        (lambda text: text[:-20], "is damaged"),
        (lambda text: text.replace('"message":2', '"message":1'), "is damaged"),
        (lambda text: text[: text.rindex('{"key"')], "in.jsonl, line 5"),
    ],
)
def test_scores_that_do_not_fit_are_refused(prune_command, runs, damage, cause):
    prune_command(runs, "--save-scores", "scores")
    Path("scores").write_text(damage(Path("scores").read_text()))
    assert cause in prune_command(runs, "--scores", "scores", "-o", "out.jsonl", status=2).stderr
    assert not Path("out.jsonl").exists()


def test_files_that_are_foreign_or_hold_no_output_say_so(prune_command, runs):
    Path("in").mkdir()
    shutil.copy(runs, "in")
    Path("in/package.json").write_text('{"name": "left-pad"}')
    Path("in/talk.json").write_text(json.dumps(chat()))
    said = prune_command("in", "-o", "out", status=1).stderr
    assert "package.json, line 1: not a trajectory" in said
    assert "talk.json holds no tool output" in said
    assert files_in("out").keys() == {"in.jsonl", "talk.json"}
    assert "not a trajectory" in prune_command("in/package.json", status=2).stderr


def test_show_marks_lines_and_sends_the_terminal_no_command(prune_command):
    hostile = "\x1b]0;title\x07\x9b2J\r\u202e"
    messages = [*chat(), *helpers.turn(f"{noise(20)}Error: {hostile}!\n{noise(20)}", hostile)]
    shown = prune_command("--show", stdin=json.dumps(messages).encode()).stdout
    assert f"\n- {noise(1)}" in shown
    assert "\n+ Error: \\x1b]0;title\\x07\\x9b2J\\r\\u202e!\n" in shown
    assert all(line.isprintable() for line in shown.split("\n"))


class Bucket(MemoryFileSystem):
    """Stands in for a bucket, and like one reads by ranges."""

    def _open(self, path, mode="rb", **options):
        if mode == "rb":
            return fsspec.spec.AbstractBufferedFile(self, path)
        return super()._open(path, mode, **options)


def test_buckets_hold_inputs_outputs_and_side_files(prune_command, runs):
    fsspec.register_implementation("memory", Bucket, clobber=True)
    (bucket := Bucket()).pipe_file("memory://b/in/deep/a.jsonl", runs.read_bytes())
    pq.write_table(pa.Table.from_pylist([samples.openai(OUTPUTS)]), table := io.BytesIO())
    bucket.pipe_file("memory://b/in/b.parquet", table.getvalue())
    prune_command("memory://b/in", "-o", "memory://b/out", "--sidecar", "memory://b/side")
    assert bucket.find("memory://b/out") == ["/b/out/b.parquet", "/b/out/deep/a.jsonl"]
    assert bucket.cat_file("memory://b/out/deep/a.jsonl").decode() == prune_command(runs).stdout
    restore("memory://b/out/**/*.jsonl", "--sidecar", "memory://b/side", "-o", "back")
    assert Path("back/deep/a.jsonl").read_bytes() == runs.read_bytes()
