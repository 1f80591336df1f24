import functools
from unittest import mock

import pytest

from tests.converters.heads import convert, save_random_head


@pytest.fixture(scope="session", autouse=True)
def module_cache(tmp_path_factory):
    """Keeps transformers' copies of exported code out of the user's cache."""
    folder = str(tmp_path_factory.mktemp("modules"))
    with mock.patch("transformers.dynamic_module_utils.HF_MODULES_CACHE", folder):
        yield folder


@pytest.fixture(scope="session")
def heads(tmp_path_factory, tiny_backbone):
    """`middle` is like the default head, `last` like the paper's, and `plain` has no options."""
    kinds = {
        "middle": (2, "pinned", True),
        "last": (3, "history", False),
        "plain": (3, "history", False, False),
    }
    return {
        name: save_random_head(tmp_path_factory.mktemp(name), tiny_backbone, *settings)
        for name, settings in kinds.items()
    }


@pytest.fixture(scope="session")
def exported(tmp_path_factory, heads):
    """Gives the folder of a head's export. Tests that damage one take a copy."""

    @functools.cache
    def export(name, to):
        out = tmp_path_factory.mktemp(f"{name}_{to}") / "export"
        convert("export", heads[name], out, "--to", to)
        return out

    return export
