"""The README's example, with the packaged head and the real backbone."""

import json

from jax_pruner import Pruner
from tests import helpers

EXAMPLE = helpers.ROOT / "examples/trajectory.json"


def test_the_default_head_keeps_what_answers_the_task(tmp_path):
    result = helpers.run("prune", EXAMPLE, "-o", tmp_path / "pruned.json", "--json")
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)
    assert figures["tool_tokens_after"] < 0.6 * figures["tool_tokens_before"]
    pruned = json.loads((tmp_path / "pruned.json").read_text())
    source, test_log = (pruned["messages"][index]["content"] for index in (5, 7))
    assert "if cost < sums[stop] - sums[start]" in source
    assert "import numpy" not in source
    assert "33 passed" in test_log
    assert Pruner.from_pretrained().prune(json.loads(EXAMPLE.read_text())) == pruned
