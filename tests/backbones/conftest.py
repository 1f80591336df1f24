import functools

import jax
import pytest

from tests.backbones.tiny import save_tiny


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives a family's (folder, transformers model). Tests that edit a folder save their own."""

    @functools.cache
    def saved(family):
        folder = tmp_path_factory.mktemp(family)
        return folder, save_tiny(folder, family, shard_size="200KB")

    return saved


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """These models are so small that optimising their programs would take most of the time."""
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
    yield
    jax.config.update("jax_disable_most_optimizations", False)
