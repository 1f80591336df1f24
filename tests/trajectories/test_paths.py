from pathlib import Path

import pytest

from jax_pruner import PrunerError
from jax_pruner.trajectories.paths import expand, pair_with_outputs


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.jsonl", "B.JSON.GZ", "x/run.traj", "y/run.traj", "notes.md", ".git/c.json"):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).touch()
    Path("link.jsonl").symlink_to("in/a.jsonl")


def test_a_folder_gives_its_trajectory_files_in_order():
    assert list(expand(["in"]).values()) == ["B.JSON.GZ", "a.jsonl", "x/run.traj", "y/run.traj"]


@pytest.mark.parametrize("inputs", [["in/**/*.traj"], ["in/x/run.traj", "in/y/run.traj"]])
def test_files_of_one_name_stay_apart(inputs):
    assert list(pair_with_outputs(inputs, "out").values()) == ["out/x/run.traj", "out/y/run.traj"]


def test_a_name_with_brackets_is_not_a_glob():
    Path("run[1].json").touch()
    assert list(expand(["run[1].json"])) == ["run[1].json"]


def test_results_inside_the_input_folder_are_not_read_again():
    assert list(pair_with_outputs(["in"], "in/y")) == [
        "in/B.JSON.GZ",
        "in/a.jsonl",
        "in/x/run.traj",
    ]


@pytest.mark.parametrize(
    ("inputs", "output", "writes", "cause"),
    [
        (["missing.json"], "out.json", [], "does not exist"),
        (["in/*.parquet"], "out", [], "matches no file"),
        (["in/a.jsonl"], "in/a.jsonl", [], "never replaced"),
        (["in/a.jsonl"], "link.jsonl", [], "never replaced"),
        (["in"], "in", [], "never replaced"),
        (["in/a.jsonl"], "out.jsonl", ["in/a.jsonl"], "never replaced"),
        (["in"], "out", ["in/a.jsonl"], "never replaced"),
        (["in/a.jsonl"], "out.jsonl", ["./out.jsonl"], "both be written"),
        (["in"], "out.jsonl", [], "a folder for several"),
    ],
)
def test_what_would_lose_data_is_refused(inputs, output, writes, cause):
    Path("in/a.jsonl").write_text('{"messages": []}')
    with pytest.raises(PrunerError, match=cause):
        pair_with_outputs(inputs, output, writes=writes)
