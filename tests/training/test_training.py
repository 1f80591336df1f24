import json
import signal

import numpy as np
import pytest
import safetensors.numpy

from jax_pruner import PrunerError
from jax_pruner.heads.hints.chat import ChatHints
from jax_pruner.heads.manifest import WEIGHTS, Architecture, Manifest
from jax_pruner.training.batches import training_batches
from jax_pruner.training.config import RunConfig, Training
from jax_pruner.training.corpus import open_corpus
from tests import helpers
from tests.training import staged_run

STAGED = staged_run.__name__
STEP = "jax_pruner.training.journal.Journal.log"
COMMIT = "orbax.checkpoint._src.path.atomicity.AtomicRenameTemporaryPath.finalize"


@pytest.fixture(scope="module")
def command(sharded_features, tmp_path_factory):
    def arguments(folder, dropout, kind="line"):
        config = tmp_path_factory.mktemp("config") / "config.yaml"
        settings = {"epochs": 2, "outputs_per_step": 5, "learning_rate": 0.01, "dropout": dropout}
        settings["loss"] = "balanced_focal" if kind == "token" else "pooled_bce"
        config.write_text(json.dumps({"head": {"kind": kind}, "training": settings}))
        options = ["--config", config, "--checkpoint-steps", 3]
        return ["train", sharded_features, "-o", folder, *options]

    return arguments


@pytest.fixture(scope="module")
def without_dropout(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    helpers.finish(helpers.start(*command(folder, 0)))
    return folder


def assert_same_head(folder, expected):
    ours, theirs = (safetensors.numpy.load_file(path / WEIGHTS) for path in (folder, expected))
    for name, value in theirs.items():
        np.testing.assert_allclose(ours[name], value, atol=2e-4, err_msg=name)
    assert Manifest.of_folder(folder).scores == pytest.approx(
        Manifest.of_folder(expected).scores, abs=0.01
    )


def test_eight_devices_give_the_same_head_as_one(command, without_dropout, tmp_path):
    helpers.finish(helpers.start(*command(tmp_path, 0), devices=8))  # Three get no output.
    assert_same_head(tmp_path, without_dropout)


def test_eight_devices_give_the_same_token_head_as_one(command, tmp_path):
    for devices in (1, 8):
        helpers.finish(
            helpers.start(*command(tmp_path / f"{devices}", 0, "token"), devices=devices)
        )
    assert_same_head(tmp_path / "8", tmp_path / "1")


def test_two_hosts_stop_together_and_resume_to_the_same_head(command, without_dropout, tmp_path):
    arguments = command(tmp_path, 0)
    stopped = helpers.start_hosts(f"SIGTERM@{STEP}@4", *arguments, module=STAGED)
    assert all("Saved at step 5" in err for _, err in helpers.finish(*stopped, status=143))
    helpers.finish(*helpers.start_hosts(*arguments))
    assert_same_head(tmp_path, without_dropout)


def test_killed_runs_resume_to_the_same_bytes(command, tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    helpers.finish(helpers.start(*command(unbroken, 0.4, "token")))
    arguments = command(broken, 0.4, "token")
    points = [
        (f"SIGTERM@{STEP}@1", 143),
        (f"SIGKILL@{COMMIT}@2", -signal.SIGKILL),  # In the middle of a save.
        (f"SIGKILL@{STEP}@9", -signal.SIGKILL),
        ("SIGKILL@jax_pruner.heads.manifest.Manifest.write@1", -signal.SIGKILL),
    ]
    for point, status in points:
        helpers.finish(helpers.start(point, *arguments, module=STAGED), status=status)
        assert not (broken / "head.json").exists()
    helpers.finish(helpers.start(*arguments))
    for name in (WEIGHTS, "head.json", "metrics.jsonl"):
        assert (broken / name).read_bytes() == (unbroken / name).read_bytes(), name


def test_the_best_epoch_is_kept_and_calibrated(without_dropout):
    rows = [json.loads(row) for row in (without_dropout / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows if row["split"] == "train"] == list(range(1, 15))
    best = max((row for row in rows if row["split"] == "valid"), key=lambda row: row["auc"])
    manifest = Manifest.of_folder(without_dropout)
    assert (manifest.training["best_epoch"], manifest.scores["auc"]) == (best["epoch"], best["auc"])
    assert 0.85 <= manifest.scores["recall"] < 0.88
    (events,) = (without_dropout / "tensorboard").iterdir()
    assert b"valid/auc" in events.read_bytes()


def test_another_config_or_corpus_is_refused(command, without_dropout, tiny_backbone, tmp_path):
    before = (without_dropout / WEIGHTS).read_bytes()
    arguments = command(without_dropout, 0)
    assert "training.epochs is 2, not 3" in helpers.run(*arguments, "--epochs", 3).stderr
    other = helpers.write_jsonl(
        tmp_path / "other.jsonl", map(helpers.labelled_trajectory, (50, 51))
    )
    helpers.run(
        "extract", other, "-o", tmp_path, "--backbone", tiny_backbone, "--precision", "int8"
    )
    assert "train_corpus is" in helpers.run("train", tmp_path, *arguments[2:]).stderr
    assert (without_dropout / WEIGHTS).read_bytes() == before


def test_validation_features_must_match(sharded_features, tiny_features, tmp_path):
    result = helpers.run("train", sharded_features, "--valid", tiny_features, "-o", tmp_path)
    assert "precision is 'float32', not 'int8'" in result.stderr


def test_tasks_are_held_out_whole_and_each_epoch_sees_every_output(sharded_features):
    corpus = open_corpus([str(sharded_features)], None, RunConfig(), cache_bytes=100_000)
    train, valid = (
        {entry.task for entry in split.entries} for split in (corpus.train, corpus.valid)
    )
    assert (len(train), len(valid), len(train | valid)) == (11, 1, 12)
    steps = [
        sorted(p.example for p in placed)
        for _, placed in training_batches(corpus.train, Training(outputs_per_step=3), range(22))
    ]
    assert sorted(np.ravel(steps[:11])) == sorted(np.ravel(steps[11:])) == list(range(33))
    assert steps[:11] != steps[11:]


def test_later_turns_are_hidden_for_a_share_of_outputs(sharded_features):
    split, first_later = (
        open_corpus([str(sharded_features)], None, RunConfig()).train,
        ChatHints.PAST_COUNT,
    )
    table = split.examples[0][0]._table
    table[:, first_later] = 1  # As if every output had later turns.
    batches = training_batches(split, Training(past_only_share=0.25), range(20))
    flags = [
        batch.hints[p.device, p.tokens, first_later] for batch, placed in batches for p in placed
    ]
    assert all(len(set(lines)) == 1 for lines in flags)
    assert 0.65 < np.mean([lines[0] for lines in flags]) < 0.85


def test_stores_with_and_without_states_train_one_head(sharded_features, tiny_backbone, tmp_path):
    rows = helpers.write_jsonl(tmp_path / "more.jsonl", map(helpers.labelled_trajectory, (50, 51)))
    text = tmp_path / "text"
    assert (
        helpers.run(
            "extract", rows, "-o", text, "--backbone", tiny_backbone, "--layer", 0
        ).returncode
        == 0
    )
    alone = open_corpus([str(sharded_features)], None, RunConfig()).train
    mixed = open_corpus([str(text), str(sharded_features), str(text)], None, RunConfig())
    assert (len(mixed.train), mixed.spec.width) == (len(alone) + 2 * 6, 32)
    assert not mixed.train[0].states.any() and mixed.train[0].states.shape[1:] == (2, 32)
    assert mixed.train[6].states.any() and mixed.train.digest != alone.digest
    with pytest.raises(PrunerError, match="holds no states"):
        open_corpus([str(text)], None, RunConfig(head=Architecture(kind="line")))
