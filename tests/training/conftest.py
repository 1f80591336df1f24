import pytest

from jax_pruner.training import extraction
from tests import helpers
from tests.training import staged_run


@pytest.fixture(scope="session")
def extract_arguments(tiny_corpus, tiny_backbone):
    return ["extract", tiny_corpus, "--backbone", tiny_backbone, "--precision", "int8", "-o"]


@pytest.fixture(scope="session")
def sharded_features(tmp_path_factory, extract_arguments):
    """An unbroken run of one process, with the small shards of `staged_run`."""
    folder = tmp_path_factory.mktemp("sharded")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(extraction, "SHARD_CHARS", staged_run.SHARD_CHARS)
        assert helpers.run(*extract_arguments, folder).returncode == 0
    return folder
