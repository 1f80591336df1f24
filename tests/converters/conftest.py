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
    """`chat` and `light` are like the packaged heads, and `last` like the paper's."""
    kinds = {
        "chat": (2, "pinned", {"kind": "chat"}),
        "light": (0, "pinned", {"kind": "chat", "members": 2, "width": 16}),
        "line": (2, "pinned", {"kind": "line"}),
        "line_on_history": (3, "history", {"kind": "line"}),
        "middle": (2, "pinned", {}),
        "last": (3, "history", {"standardise": False}),
        "plain": (3, "history", {"standardise": False, "length_embedding": False}),
    }
    return {
        name: save_random_head(tmp_path_factory.mktemp(name), tiny_backbone, layer, rule, **options)
        for name, (layer, rule, options) in kinds.items()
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
