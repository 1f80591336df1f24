"""What the first release stored opens whole. It wrote everything in `v1/`, from a tiny backbone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from jax_pruner import Pruner, load_backbone
from jax_pruner.jobs.score_files import ScoreFile
from jax_pruner.training.features import FeatureStore
from jax_pruner.trajectories.files import read_labelled
from tests import helpers

COPY = ["--backbone", "backbone"]  # The files name the folder in which they were written.


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1"))


def run(*arguments, status=0):
    result = helpers.run(*arguments)
    assert result.returncode == status, result.stderr
    return result


def saved_scores(path, labelled):
    file = ScoreFile(path)
    return [file.line_scores(t, file.find(t, "it")) for t in read_labelled([labelled])]


def assert_scores_as_saved(pruner, labelled, scores, tolerance):
    found = pruner.score(read_labelled([labelled]), lambda t: t, lambda t: t.labelled)
    for (_, ours), theirs in zip(found, saved_scores(scores, labelled), strict=True):
        assert ours.keys() == theirs.keys() == {2, 4}
        for index in ours:
            np.testing.assert_allclose(ours[index], theirs[index], atol=tolerance)


def test_a_token_head_scores_as_it_did():
    pruner = Pruner.from_pretrained("token-head", backbone="backbone")
    assert_scores_as_saved(pruner, "labelled.jsonl", "eval.scores", 2e-4)


def test_a_line_head_scores_as_it_did():
    pruner = Pruner.from_pretrained("line-head", precision="float32")
    assert_scores_as_saved(pruner, "example.jsonl", "example.scores", 2e-3)


def test_an_orbax_backbone_gives_the_states_of_its_source(tiny_backbone):
    ids = np.arange(200)[None]
    ours, source = (load_backbone(place, layer=2) for place in ("backbone", tiny_backbone))
    np.testing.assert_array_equal(*(model.read(ids, 0 * ids + 1, [2]) for model in (ours, source)))


def test_the_scores_of_prune_give_what_the_head_gives():
    from_scores = run("prune", "runs.jsonl", "--scores", "prune.scores", *COPY).stdout
    assert from_scores == run("prune", "runs.jsonl", "--head", "token-head", *COPY).stdout
    assert "(filtered " in from_scores


@pytest.mark.parametrize("scores", ["eval.scores", "prune.scores"])
def test_scores_of_both_kinds_give_the_same_figures(scores):
    figures = json.loads(run("eval", "labelled.jsonl", "--scores", scores, *COPY, "--json").stdout)
    expected = json.loads(Path("eval.json").read_text())
    for name in ("auc", "best_f1", "outputs_scored"):
        assert figures[name] == pytest.approx(expected[name], abs=1e-3)


def test_a_sidecar_restores():
    run("restore", "pruned.jsonl", "--sidecar", "sidecar.jsonl", "-o", "back.jsonl")
    assert Path("back.jsonl").read_bytes() == Path("runs.jsonl").read_bytes()
    assert Path("pruned.jsonl").read_bytes() != Path("runs.jsonl").read_bytes()


def test_a_stopped_run_resumes_to_the_head_of_an_unbroken_one():
    before = Path("run/metrics.jsonl").read_text()
    run("train", "features", "-o", "run", "--config", "token.yaml")
    assert Path("run/metrics.jsonl").read_text().startswith(before)
    ours, theirs = (
        safetensors.numpy.load_file(f"{f}/head.safetensors") for f in ("run", "token-head")
    )
    for name, tensor in theirs.items():
        np.testing.assert_allclose(ours[name], tensor, atol=1e-3, err_msg=name)


def test_features_hold_every_output_and_train_a_head_of_lines():
    store, chats = FeatureStore("features"), read_labelled(["labelled.jsonl"])
    labels = [output.labels.tolist() for chat in chats for output in chat.labelled.values()]
    assert [store[index].labels.tolist() for index in range(len(store))] == labels
    run("train", "features", "-o", "head", "--epochs", 1)
    assert Pruner.from_pretrained("head", backbone="backbone").manifest.architecture.kind == "line"


@pytest.mark.parametrize("lost", [[], ["features.json", "shard-00000.json"]])
def test_extract_finishes_a_store_and_adds_its_text(lost):
    first = FeatureStore("features")[0]
    for name in lost:
        Path("features", name).unlink()
    run(
        "extract", "labelled.jsonl", "-o", "features", *COPY, "--layer", 2, "--precision", "float32"
    )
    store = FeatureStore("features")
    np.testing.assert_allclose(store[0].states, first.states, atol=4e-3)
    expected = [chat.digest for chat in read_labelled(["labelled.jsonl"])]
    assert [chat.digest for chat in store.trajectories()] == expected
