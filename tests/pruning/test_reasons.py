"""Each kept line knows why it was kept, and saved scores serve both modes."""

import json
from pathlib import Path

import numpy as np

from jax_pruner.policy.reasons import Reason
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.pruning.texts import chat, noise

LINES = {
    "class Store:\n": Reason.STRUCTURE,
    "    size = compute_the_size(7)\n": Reason.SCORE,
    "\n": Reason.SMALL_GAP,
    "KeyError: 'id'\n": Reason.ERROR,
    "limit = read_the_limit(9)\n": Reason.USED,
}
TEXT = noise(30) + "".join(LINES) + noise(30, 1)
CHAT = [*chat(TEXT, "short"), *helpers.turn("", "sed -i 's/read_the_limit(9)/8/' part0", "edit")]


def test_each_kept_line_has_the_reason_that_kept_it(pruner_with):
    scores = 1.0 * (np.arange(65) == 31)
    outputs = pruner_with().apply(read_trajectory(CHAT), {2: scores}).outputs
    assert outputs[2].reasons.tolist() == [0] * 30 + [*LINES.values()] + [0] * 30
    assert outputs[4].reasons.tolist() == [Reason.SHORT]
    exempt = pruner_with(keep_last=9).apply(read_trajectory(CHAT), {}).outputs
    assert set(exempt[2].reasons) == {Reason.EXEMPT}


def test_show_names_the_reasons(prune_command):
    shown = prune_command("--show", stdin=json.dumps(CHAT).encode()).stdout
    assert "  [error]\n+ KeyError: 'id'\n  [used]\n+ limit =" in shown
    assert "left whole (short)" in shown


def test_one_file_of_scores_serves_both_modes(tiny_chat_head, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [helpers.labelled_trajectory(seed)["messages"] for seed in range(60, 64)]
    later = helpers.turn("", f"echo '{noise(12)}'", "later")
    helpers.write_jsonl(Path("in.jsonl"), [row + later for row in rows])

    def prune(*options):
        result = helpers.run("prune", "in.jsonl", *options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    prune("--head", tiny_chat_head, "--save-scores", "scores")
    outputs = json.loads(Path("scores").read_text().splitlines()[1])["outputs"]
    assert all(output["past_scores"] != output["scores"] for output in outputs)
    for mode in ("--hindsight", "--no-hindsight"):
        assert prune("--scores", "scores", mode) == prune("--head", tiny_chat_head, mode)
