import json
import os
import shutil
import tempfile

import hypothesis
import pytest

from tests import helpers

os.environ["JAX_PLATFORMS"] = "cpu"
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Test processes share compiled programs, but not with the user's own runs."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="jax-pruner-")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.02"
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    return helpers.save_tiny_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def tiny_corpus(tmp_path_factory):
    rows = map(helpers.labelled_trajectory, range(12))
    return helpers.write_jsonl(tmp_path_factory.mktemp("corpus") / "labelled.jsonl", rows)


@pytest.fixture(scope="session")
def tiny_features(tmp_path_factory, tiny_backbone, tiny_corpus):
    """Layers 2 and 3 (the last) of the tiny backbone, in float32, for each token."""
    folder, config = tmp_path_factory.mktemp("features"), tmp_path_factory.mktemp("config") / "c"
    config.write_text("head: {kind: token}")
    options = ["--backbone", tiny_backbone, "--layer", 2, "--layer", 3, "--precision", "float32"]
    options += ["--config", config]
    result = helpers.run("extract", tiny_corpus, "-o", folder, *options)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="session")
def tiny_head(tmp_path_factory, tiny_features):
    """Really trained, on layer 2: it keeps lines of `helpers.SIGNAL` and drops `helpers.NOISE`."""
    settings = {"loss": "balanced_focal", "learning_rate": 0.02, "dropout": 0.4, "weight_decay": 0}
    return train(tiny_features, tmp_path_factory.mktemp("head"), "token", **settings)


@pytest.fixture(scope="session")
def tiny_line_head(tmp_path_factory, tiny_features):
    """As `tiny_head`, of the other kind."""
    return train(tiny_features, tmp_path_factory.mktemp("line-head"), "line")


@pytest.fixture(scope="session")
def tiny_chat_head(tmp_path_factory, tiny_features):
    """As `tiny_head`, of the default kind."""
    return train(tiny_features, tmp_path_factory.mktemp("chat-head"), "chat", target_recall=0.95)


def train(features, folder, kind, **settings):
    config = folder / "config.yaml"
    training = {"epochs": 2, "outputs_per_step": 2, "target_recall": None, "select_by": "f1"}
    config.write_text(json.dumps({"head": {"kind": kind}, "training": training | settings}))
    result = helpers.run("train", features, "-o", folder, "--layer", 2, "--config", config)
    assert result.returncode == 0, result.stderr
    return folder
