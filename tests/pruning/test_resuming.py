"""Jobs that are killed, and jobs that several hosts share."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from jax_pruner.policy.results import Statistics
from jax_pruner.scoring import pruner
from tests import helpers
from tests.pruning import small_blocks

SIDE_FILES = ["--save-scores", "out/scores", "--sidecar", "out/side", "--report", "out/r.html"]
JOB = ["in.jsonl", "-o", "out/pruned.jsonl.gz", *SIDE_FILES, "--json"]


def results():
    """Everything in the output folder, hidden or not, which is then emptied."""
    found = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    for name in found:
        Path("out", name).unlink()
    return found


@pytest.fixture
def in_one_go(prune_command, monkeypatch):
    monkeypatch.setattr(pruner, "BLOCK_CHARS", small_blocks.BLOCK_CHARS)
    helpers.write_jsonl(Path("in.jsonl"), map(helpers.labelled_trajectory, range(20)))
    return json.loads(prune_command(*JOB).stdout), results()


@pytest.mark.parametrize(
    ("place", "least_reused"),
    [
        ("jax_pruner.jobs.runner.Runner:save:1", 0),
        ("os:fsync:4", 2),  # While a block is being saved.
        ("jax_pruner.trajectories.files:rewrite_source:25", 5),  # Amid the output.
        ("jax_pruner.jobs.report._Report:page:1", 7),  # The output is there, but no side file is.
    ],
)
def test_a_killed_job_resumes_to_the_same_bytes(
    in_one_go, prune_command, tiny_head, place, least_reused
):
    whole, expected = in_one_go
    arguments = ["prune", *JOB, "--head", tiny_head]
    killed = helpers.start(*arguments, module=small_blocks.__name__, KILL_AT=place)
    helpers.finish(killed, status=-signal.SIGKILL)
    for path in Path("out").glob("[!.]*"):
        assert path.read_bytes() == expected[path.name]
    assert not any(b"needle" in path.read_bytes() for path in Path("out").glob(".*.job/*"))
    resumed = json.loads(prune_command(*JOB).stdout)
    assert results() == expected
    assert resumed["blocks_reused"] >= least_reused
    assert (resumed["tokens_prefilled"] < whole["tokens_prefilled"]) == (least_reused > 0)
    assert resumed["tokens_after"] == whole["tokens_after"]


@pytest.mark.parametrize("change", ["settings", "input"])
def test_finished_work_is_not_reused_where_it_no_longer_applies(in_one_go, prune_command, change):
    with mock.patch.object(Statistics, "__iadd__", fail_after(12)):
        prune_command(*JOB, status=2)
    options = ["--threshold", 0.95] if change == "settings" else []
    if change == "input":
        Path("in.jsonl").write_text(Path("in.jsonl").read_text().replace("alpha", "value", 30))
    reused = json.loads(prune_command(*JOB, *options).stdout)["blocks_reused"]
    assert (reused > 0) == (change == "input")
    resumed = results()
    prune_command(*JOB, *options)
    assert resumed == results() != in_one_go[1]


def fail_after(calls):
    add, left = Statistics.__iadd__, iter(range(calls))

    def failing(self, other):
        if next(left, None) is None:
            raise OSError("No space left on device")
        return add(self, other)

    return failing


def test_a_job_that_waits_on_a_pipe_stops_cleanly(prune_command, tiny_head):
    command = [sys.executable, "-m", "jax_pruner", "prune", "--head", tiny_head, "-o", "out.jsonl"]
    environment = os.environ | {"PYTHONPATH": str(helpers.ROOT)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        process.stdin.write(b'{"messages": "' + b"x" * 2**18)  # More than a pipe holds.
        process.stdin.flush()
        process.terminate()
        assert process.wait(timeout=300) == 128 + signal.SIGTERM
    assert not Path("out.jsonl").exists()


def on_two_hosts(*arguments):
    hosts = helpers.start_hosts("prune", *arguments, devices=1, module=small_blocks.__name__)
    return [stdout for stdout, _ in helpers.finish(*hosts)]


def test_two_hosts_split_the_work_and_write_the_same_bytes(in_one_go, tiny_head):
    whole, expected = in_one_go
    first, second = on_two_hosts(*JOB, "--head", tiny_head)
    assert results() == expected
    assert second == ""
    assert 0.3 < json.loads(first)["tokens_prefilled"] / whole["tokens_prefilled"] < 0.7


def test_two_hosts_that_share_a_backbone_run_in_step(in_one_go, tiny_head, monkeypatch):
    monkeypatch.setenv("IN_STEP", "1")
    whole, expected = in_one_go
    first, second = on_two_hosts(*JOB, "--head", tiny_head)
    assert results()["pruned.jsonl.gz"] == expected["pruned.jsonl.gz"]
    assert (json.loads(first)["tokens_prefilled"], second) == (whole["tokens_prefilled"], "")


def test_two_hosts_can_write_to_stdout(in_one_go, prune_command, tiny_head):
    printed = on_two_hosts("in.jsonl", "-o", "-", "--head", tiny_head)
    assert printed == [prune_command("in.jsonl").stdout, ""]
