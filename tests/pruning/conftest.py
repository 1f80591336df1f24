import dataclasses

import pytest

from jax_pruner import Policy, Pruner
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.windows import Window
from jax_pruner.hub import ModelFiles
from jax_pruner.policy.results import Statistics
from tests import helpers


@pytest.fixture(scope="session")
def encoder(tiny_backbone):
    return Encoder.load(ModelFiles.open(tiny_backbone), Window())


@pytest.fixture(scope="session")
def pruner_with(tiny_head):
    """Makes a fresh `Pruner` for some `Policy` settings, without loading the model again."""
    loaded = Pruner.from_pretrained(tiny_head)
    return lambda **settings: dataclasses.replace(
        loaded, policy=Policy(**settings), statistics=Statistics()
    )


@pytest.fixture
def prune_command(tiny_head, tmp_path, monkeypatch):
    """Runs `jax-pruner prune` in an empty folder, and checks how it exits."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, stdin=b""):
        head = [] if "--scores" in arguments else ["--head", tiny_head]
        result = helpers.run("prune", *arguments, *head, stdin=stdin)
        assert result.returncode == status, result.stderr
        return result

    return run
