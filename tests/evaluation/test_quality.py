import json

import pytest

from tests import helpers


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    rows = map(helpers.labelled_trajectory, range(100, 104))
    return helpers.write_jsonl(tmp_path_factory.mktemp("unseen") / "labelled.jsonl", rows)


def figures(*arguments):
    result = helpers.run(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_trained_head_finds_the_signal(tiny_head, unseen):
    found = figures("eval", unseen, "--head", tiny_head)
    assert found["outputs"] == 12
    assert min(found["auc"], found["precision"], found["recall"]) > 0.95
    assert 0.3 < found["tokens_removed"] < 0.8


def test_tokens_are_those_that_prune_leaves(tiny_head, unseen, tmp_path):
    evaluated = figures("eval", unseen, "--head", tiny_head)
    pruned = figures("prune", unseen, "-o", tmp_path / "out.jsonl", "--head", tiny_head)
    assert evaluated["tokens_before"] == pruned["tool_tokens_before"]
    assert evaluated["tokens_after"] == pruned["tool_tokens_after"]


def test_threshold_zero_keeps_everything(tiny_head, unseen):
    found = figures("eval", unseen, "--head", tiny_head, "--threshold", 0)
    assert (found["recall"], found["tokens_removed"]) == (1, 0)
    assert found["auc"] > 0.95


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
