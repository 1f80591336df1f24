"""Pruning from an engine's hidden states."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from jax_pruner import Policy, PrunerError, StatePruner
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.pruning.texts import chat, noise, outputs_in, signal


def prefill(pruner, messages):
    """As an engine would: all the prompt's raw states, and its tokens' places in the last text."""
    text, encoder = messages[-1]["content"], pruner.scorer.encoder
    earlier = encoder.template.encode(read_trajectory(messages[:-1]).messages).token_ids
    opening = [*earlier, encoder.tokenizer.control_ids["<|im_start|>"]]
    ids, starts = encoder.tokenizer.encode(f"tool\n{text}")
    row = np.pad([*opening, *ids], (0, 2048 - len(opening) - len(ids)))
    states = np.asarray(pruner.scorer.source.backbone(row[None]))[0]
    return states[len(opening) :][: len(ids)], starts - len("tool\n")


@pytest.mark.parametrize("kind", ["token history", "line history"])
def test_the_result_is_that_of_a_prefill_but_runs_none(pruners, kind):
    messages = helpers.labelled_trajectory(5, outputs=2)["messages"]
    text, pruner = messages[-1]["content"], pruners[kind]
    states, starts = prefill(pruner, messages)
    for threshold in (0.3, 0.5, 0.8):
        pruner = replace(pruner, policy=Policy(threshold))
        expected = outputs_in(pruner.prune(messages))[-1]
        idle = replace(pruner, scorer=replace(pruner.scorer, source=None))
        assert idle.prune_from_states(text, 40 * states, starts, messages[:-1]) == expected != text


def test_it_loads_without_the_backbones_weights(pruners, tiny_head, tiny_backbone, tmp_path):
    shutil.copytree(tiny_backbone, tmp_path / "b", ignore=shutil.ignore_patterns("*.safetensors"))
    pruner = StatePruner.from_pretrained(tiny_head, backbone=str(tmp_path / "b"))
    wrap = "<returncode>0</returncode>\n<output>\n{}</output>".format
    text = wrap(noise(30) + signal(4) + "KeyError: 'id'\n")
    states, starts = prefill(pruners["token"], chat(text))
    expected = wrap(f"(filtered 30 lines)\n{signal(4)}KeyError: 'id'\n")
    assert pruner.prune(text, states.astype(np.float16), starts.tolist()) == expected


@pytest.mark.parametrize("kind", ["token", "line"])
def test_bad_states_never_lose_text(pruners, kind):
    pruner, text = pruners[kind], noise(40)
    states, starts = prefill(pruner, chat(text))
    for given, cause in [
        ((states[:, :8], starts), r"\[tokens, 32\]"),
        ((states[20:], starts[20:]), "first token"),
        ((states[:-20], starts[:-20]), "last tokens"),
        ((states, starts[::-1]), "must not decrease"),
    ]:
        with pytest.raises(PrunerError, match=cause):
            pruner.prune_from_states(text, *given)
    broken = np.where(np.arange(len(states))[:, None] == 30, np.inf, states)
    with pytest.warns(UserWarning, match="not finite"):
        assert pruner.prune_from_states(text, broken, starts) == text
