import json
import xml.etree.ElementTree as ET

import pytest

from jax_pruner.evaluation import score_files
from jax_pruner.trajectories.files import read_labelled
from tests import helpers
from tests.evaluation.synthetic import figures


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    """One output has a scaffold's wrapper, and one is too short to be pruned."""
    rows = [helpers.labelled_trajectory(seed) for seed in range(100, 104)]
    wrapped = rows[0]["messages"][2]
    wrapped["content"] = f"<returncode>0</returncode>\n<output>\n{wrapped['content']}</output>"
    wrapped["kept_lines"] = [number + 2 for number in wrapped["kept_lines"]]
    rows[1]["messages"] += helpers.turn("needle parse\nalpha beta\n", call_id="x", kept_lines=[1])
    return helpers.write_jsonl(tmp_path_factory.mktemp("unseen") / "labelled.jsonl", rows)


@pytest.fixture(scope="module")
def scores(unseen):
    return unseen.with_name("head.scores")


@pytest.fixture(scope="module", autouse=True)
def evaluated(tiny_head, unseen, scores):
    return figures("eval", unseen, "--head", tiny_head, "--save-scores", scores)


@pytest.fixture(scope="module")
def pruned(tiny_head, unseen):
    """What `prune` counts, its result, and its saved scores."""
    out, saved = unseen.with_name("pruned.jsonl"), unseen.with_name("prune.scores")
    return (
        figures("prune", unseen, "-o", out, "--head", tiny_head, "--save-scores", saved),
        out,
        saved,
    )


def test_a_trained_head_finds_the_signal(evaluated):
    assert evaluated["outputs"] == 13
    assert min(evaluated[name] for name in ("auc", "best_f1", "precision", "recall", "f1")) > 0.95
    assert 0.3 < evaluated["tokens_removed"] < 0.8


def test_tokens_are_those_that_prune_leaves(evaluated, pruned):
    assert evaluated["tokens_before"] == pruned[0]["tool_tokens_before"]
    assert evaluated["tokens_after"] == pruned[0]["tool_tokens_after"]


def test_saved_scores_give_the_same_figures(evaluated, unseen, scores, pruned):
    assert figures("eval", unseen, "--scores", scores) == evaluated
    from_prune = figures("eval", unseen, "--scores", pruned[2], "--no-baselines")
    assert (from_prune["outputs_scored"], from_prune["f1"]) == (12, evaluated["f1"])


def test_threshold_zero_keeps_everything(unseen, scores):
    for row in figures("eval", unseen, "--scores", scores, "--threshold", 0)["methods"]:
        assert (row["recall"], row["tokens_removed"], row["cached_cost_saved"]) == (1, 0, 0)


def test_a_pruned_file_scores_as_the_pruner_that_wrote_it(unseen, scores, pruned, tmp_path):
    shuffled = tmp_path / "rate=0.5.jsonl"
    shuffled.write_text("".join(reversed(pruned[1].read_text().splitlines(keepends=True))))
    against = [f"--against={file}" for file in (shuffled, f"Two={unseen}", f"Two={shuffled}")]
    found = figures("eval", unseen, "--scores", scores, "--no-baselines", *against)
    head, _, one, two = found["methods"]
    assert (one["name"], two["name"], one["auc"]) == (str(shuffled), "Two", None)
    for name in ("f1", "output_f1", "tokens_after", "prompt_tokens_after", "cached_cost_after"):
        assert head[name] == one[name] == two[name]


def test_other_scores_in_the_table_and_the_plot(unseen, scores, tmp_path):
    theirs, plot = tmp_path / "theirs.gz", tmp_path / "plot.SVG"
    with score_files.save(str(theirs), "$\\x$ <b>|\x1b") as save:
        for trajectory in read_labelled([str(unseen)]):
            save(trajectory, {i: -9.0 * output.labels for i, output in trajectory.labelled.items()})
    result = helpers.run("eval", unseen, "--scores", scores, "--against", theirs, "--plot", plot)
    assert result.returncode == 0, result.stderr
    rows = [line for line in result.stdout.splitlines() if line.startswith(r"| $\\x$ \<b>\|\\x1b")]
    assert any(row.split(" | ")[1].strip() == "0.0" for row in rows)  # Its AUC.
    assert "| BM25" in result.stdout
    assert ET.parse(plot).getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.pop(), "has no scores for labelled trajectory 'task-103'"),
        (lambda rows: rows[1]["outputs"][0]["scores"].pop(), "scores for an output of"),
        (lambda rows: rows[1]["outputs"].pop(), "lack a labelled output"),
        (lambda rows: rows[0].update(version=3), "upgrade jax-pruner"),
        (lambda rows: rows[0].update(tokenizer=None), "give it to --against"),
    ],
)
def test_wrong_scores_are_named(unseen, scores, tmp_path, change, cause):
    change(rows := [json.loads(line) for line in scores.read_text().splitlines()])
    result = helpers.run("eval", unseen, "--scores", helpers.write_jsonl(tmp_path / "s", rows))
    assert result.returncode == 2
    assert cause in result.stderr


def test_wrong_files_are_named_before_any_model_loads(unseen, tmp_path):
    rows = [json.loads(line) for line in unseen.read_text().splitlines()]
    fewer = helpers.write_jsonl(tmp_path / "fewer.jsonl", rows[1:])
    rows[0]["messages"].pop()
    cases = {
        "lacks labelled trajectory 'task-100'": ["--against", fewer],
        "2 tool outputs for the 3": ["--against", helpers.write_jsonl(tmp_path / "cut", rows)],
        "is also an input": ["--save-scores", unseen],
        "must end in .png": ["--plot", tmp_path / "plot.txt"],
        "runs no model": ["--scores", fewer],
    }
    for cause, options in cases.items():
        assert cause in helpers.run("eval", unseen, "--head", tmp_path, *options).stderr


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({}, "no tool output has 'kept_lines'"),
        ({"kept_lines": [0]}, "line 1: 'kept_lines' names line 0"),
        ({"kept_lines": [3]}, "names line 3 of an output whose lines are 1 to 2"),
        ({"kept_lines": "1-2"}, "not a list of line numbers"),
    ],
)
def test_bad_labels_are_named(tmp_path, labels, cause):
    path = helpers.write_jsonl(tmp_path / "bad.jsonl", [helpers.turn("a\nb\n", **labels)])
    result = helpers.run("eval", path)
    assert result.returncode == 2
    assert cause in result.stderr
