"""Ways in which a job could lose or confuse a user's data."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from jax_pruner import Pruner, PrunerError, storage
from jax_pruner.hub import ModelFiles
from jax_pruner.jobs.runner import Runner, folder_beside
from jax_pruner.trajectories import paths, read_trajectory
from tests import helpers
from tests.pruning.texts import chat, noise, signal

TWINS = [chat(noise(30, seed) + signal(4)) for seed in range(3)]  # They prune to the same row.


def restore(*arguments, stdin=b""):
    return helpers.run("restore", *arguments, "--sidecar", "side", stdin=stdin)


def in_a_shell(script, head, **environment):
    command = f'prune() {{ {sys.executable} -m jax_pruner prune --head {head} "$@"; }}; {script}'
    settings = os.environ | {"PYTHONPATH": str(helpers.ROOT)} | environment
    return subprocess.run(["bash", "-c", command], env=settings, capture_output=True, text=True)


def test_rows_that_prune_alike_are_restored_together_or_not_at_all(prune_command):
    source = helpers.write_jsonl(Path("in.jsonl"), TWINS)
    prune_command(source, "-o", "out.jsonl", "--sidecar", "side")
    (row,) = set(Path("out.jsonl").read_text().splitlines())
    assert restore("out.jsonl").stdout == source.read_text()
    Path("third.jsonl").write_text(row)
    for refused in (restore("third.jsonl"), restore(stdin=row.encode())):
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "3 different rows were pruned to this one" in refused.stderr


def test_files_that_prune_alike_are_told_apart_by_name(prune_command):
    Path("in").mkdir()
    for name, row in zip("abc", TWINS, strict=True):
        helpers.write_jsonl(Path(f"in/{name}.jsonl"), [row])
    prune_command("in", "-o", "out", "--sidecar", "side")
    assert restore("out/c.jsonl").stdout == Path("in/c.jsonl").read_text()


def test_a_redirected_descriptor_is_appended_to_and_a_closed_pipe_is_named(
    prune_command, tiny_head
):
    helpers.write_jsonl(Path("in.jsonl"), TWINS[:1])
    helpers.write_jsonl(Path("long.jsonl"), [chat("x" * 10**6)])
    Path("all.jsonl").write_text("earlier\n")
    Path("scores").write_text("earlier\n")
    script = """prune in.jsonl -o /dev/stdout --save-scores /dev/fd/3 >> all.jsonl 3>> scores
        prune long.jsonl | head -c 1; exit ${PIPESTATUS[0]}"""
    result = in_a_shell(script, tiny_head)
    assert Path("all.jsonl").read_text() == "earlier\n" + prune_command("in.jsonl").stdout
    assert Path("scores").read_text().startswith('earlier\n{"format"')
    assert (
        result.returncode == 141 and "closed" in result.stderr and "Traceback" not in result.stderr
    )


def test_links_give_each_file_once_and_a_broken_one_is_named(prune_command):
    Path("in/a").mkdir(parents=True)
    Path("elsewhere").mkdir()
    for place in ("in/a/run.jsonl", "elsewhere/far.jsonl"):
        helpers.write_jsonl(Path(place), TWINS[:1])
    links = {"a/up": "..", "0-latest": "a", "0.jsonl": "a/run.jsonl", "more": "../elsewhere"}
    for name, target in (links | {"gone.jsonl": "nothing"}).items():
        Path("in", name).symlink_to(target)
    expected = ["a/run.jsonl", "gone.jsonl", "more/far.jsonl"]
    assert (
        [*paths.expand(["in"]).values()] == [*paths.expand(["in/**/*.jsonl"]).values()] == expected
    )
    assert "gone.jsonl: it is a broken link" in prune_command("in", "-o", "out", status=1).stderr


def test_an_output_that_links_to_itself_is_refused(prune_command):
    Path("loop.jsonl").symlink_to("loop.jsonl")
    source = helpers.write_jsonl(Path("in.jsonl"), TWINS)
    assert "leads back to itself" in prune_command(source, "-o", "loop.jsonl", status=2).stderr


def test_a_second_job_on_one_file_is_refused_and_harms_nothing(prune_command):
    source = helpers.write_jsonl(Path("in.jsonl"), TWINS)
    with Runner(folder_beside("out.jsonl")).claimed("out.jsonl"), storage.staged("side") as draft:
        draft.write_text("the first job's")
        for clash in (["-o", "out.jsonl"], ["-o", "other.jsonl", "--sidecar", "side"]):
            assert "another job is writing" in prune_command(source, *clash, status=2).stderr
    assert Path("side").read_text() == "the first job's"
    assert sorted(path.name for path in Path().iterdir()) == ["in.jsonl", "side"]


def test_an_earlier_result_can_still_be_restored_after_a_rerun_skips_its_file(prune_command):
    Path("in").mkdir()
    helpers.write_jsonl(Path("in/a.jsonl"), TWINS[:1])
    original = helpers.write_jsonl(Path("in/b.jsonl"), [chat(noise(50))]).read_text()
    prune_command("in", "-o", "out", "--sidecar", "side")
    Path("in/b.jsonl").write_text("damaged")
    assert "earlier run's" in prune_command("in", "-o", "out", "--sidecar", "side", status=1).stderr
    assert restore("out/b.jsonl").stdout == original


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
def test_labels_of_a_shortened_output_are_removed_and_restored(prune_command, pruner_with, name):
    messages = chat()
    for number, text in enumerate([noise(30) + signal(4), signal(30)]):
        messages += helpers.turn(text, f"cat {number}", f"c{number}", kept_lines=[29, 30])
    row = {"messages": messages}
    helpers.write_jsonl(Path("in.jsonl"), [row])
    pq.write_table(pa.Table.from_pylist([row]), "in.parquet")

    def read(path):
        return (
            pq.read_table(path).to_pylist()[0]
            if ".parquet" in path
            else json.loads(Path(path).read_text())
        )

    prune_command(name, "-o", f"out-{name}", "--sidecar", "side")
    for pruned in (read(f"out-{name}"), pruner_with().prune(row)):
        assert [o.kept_lines for o in read_trajectory(pruned).outputs.values()] == [None, (29, 30)]
    assert restore(f"out-{name}", "-o", f"back-{name}").returncode == 0
    assert read(f"back-{name}") == read(name)


def test_a_merged_lora_is_refused_unless_it_is_allowed(prune_command, tiny_head, tiny_backbone):
    weights = shutil.copytree(tiny_backbone, Path("merged")) / "model.safetensors"
    tensors = safetensors.numpy.load_file(weights)
    tensors["model.layers.2.mlp.up_proj.weight"] += 0.001  # The head reads no state after this.
    safetensors.numpy.save_file(tensors, weights)
    Pruner.from_pretrained(tiny_head, backbone="merged")
    tensors["model.layers.1.self_attn.v_proj.weight"] += 0.001
    safetensors.numpy.save_file(tensors, weights)
    with pytest.raises(PrunerError, match=r"layer 2 has other weights.*--allow-other-weights"):
        Pruner.from_pretrained(tiny_head, backbone="merged")
    source = helpers.write_jsonl(Path("in.jsonl"), TWINS)
    assert (
        "filtered" in prune_command(source, "--backbone", "merged", "--allow-other-weights").stdout
    )


def test_a_cut_compilation_cache_mends_itself(prune_command, tiny_head):
    helpers.write_jsonl(Path("in.jsonl"), TWINS[:1])
    script = """unset JAX_COMPILATION_CACHE_DIR; prune in.jsonl
        truncate -s 20 cache/jax-pruner/compiled/jit_prefill*; prune in.jsonl; prune in.jsonl"""
    result = in_a_shell(script, tiny_head, XDG_CACHE_HOME=str(Path("cache").resolve()))
    assert result.stdout == 3 * prune_command("in.jsonl").stdout
    assert result.stderr.count("was damaged, so it is compiled again") == 1
    assert "Warning" not in result.stderr


def test_a_cut_download_is_named_with_its_remedy(tmp_path):
    (tmp_path / "config.json").write_text('{"model_ty')
    with pytest.raises(PrunerError, match=f"delete {tmp_path}/config.json, and it is downloaded"):
        ModelFiles("some/model", tmp_path, "0" * 40).json("config.json")


def test_an_absent_file_is_remembered_outside_the_hubs_cache(tmp_path, monkeypatch):
    (snapshot := tmp_path / "hub/model/snapshots/abc").mkdir(parents=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "ours"))
    asked = []
    monkeypatch.setattr("jax_pruner.hub._fetch", lambda *file: asked.append(file))
    files = ModelFiles("some/model", snapshot, "abc")
    assert [files.find("chat_template.jinja") for _ in range(2)] == [None, None]
    assert len(asked) == 1
    assert [path.name for path in (tmp_path / "hub/model").iterdir()] == ["snapshots"]
