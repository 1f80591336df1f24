import json

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner import Policy
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.scores import TrajectoryScores
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.pruning.texts import chat, noise, outputs_in, signal
from tests.trajectories import samples

# Like real templates, it prints schemas, ids and reasoning, and escapes outputs as JSON.
TEMPLATE = """{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
{% if m.role == 'tool' %}{{ m.tool_call_id }}{{ m.content | tojson }}{% else %}{{ m.content }}
{% endif %}{% for c in m.tool_calls or [] %}{{ c.id }}{{ c.function | tojson }}{% endfor %}
<|im_end|>{% endfor %}"""


def fit(document, encoder, **options):
    trajectory, policy = read_trajectory(document), Policy(**options)
    scored = TrajectoryScores.measure(
        trajectory.messages, policy.candidates(trajectory), encoder.tokenizer
    )
    for index, lines in scored.outputs.items():
        lines.fill(np.linspace(0, 1, len(lines.scores)) ** index)
    return Editor(policy, encoder.tokenizer, encoder).edit(trajectory, scored)


@given(st.integers(500, 1700))
def test_the_least_valuable_lines_go_first_and_little_room_is_wasted(encoder, budget):
    pruned = fit(chat(*(noise(60, seed) for seed in range(3))), encoder, budget=budget)
    assert 0.9 * budget < pruned.prompt_tokens <= budget
    scores = np.concatenate([lines.scores for lines in pruned.scores.outputs.values()])
    kept = np.concatenate([output.kept for output in pruned.outputs.values()])
    assert scores[~kept].max() <= scores[kept].min()


def test_a_threshold_still_applies_within_a_budget(encoder):
    by_threshold = fit(chat(noise(60)), encoder, threshold=0.5)
    assert by_threshold.changes([])
    assert fit(chat(noise(60)), encoder, threshold=0.5, budget=10**6).changes(
        []
    ) == by_threshold.changes([])


def test_wrappers_are_counted(encoder, tiny_backbone):
    document = samples.mini_v1([noise(20)])
    prompt = "".join(
        f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in document["messages"]
    )
    plain = tokenizers.Tokenizer.from_file(str(tiny_backbone / "tokenizer.json"))
    assert fit(document, encoder, budget=10**6).prompt_tokens == len(plain.encode(prompt))


def test_a_trajectory_that_fits_is_not_prefilled(prune_command):
    row = json.dumps(chat(noise(60))).encode()
    result = prune_command("--budget", 5000, "--json", stdin=row)
    assert (result.stdout.encode(), json.loads(result.stderr)["tokens_prefilled"]) == (row, 0)


def test_another_tokenizer_and_template_count_as_in_transformers(prune_command, tmp_path):
    transformers = pytest.importorskip("transformers")
    spec = json.loads((helpers.save_tiny_backbone(tmp_path) / "tokenizer.json").read_text())
    spec["model"]["merges"] = []
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    messages, tools = chat(noise(50) + signal(20), noise(50, 1)), [{"name": "bash"}]
    for message in messages[1::2]:
        message["reasoning_content"] = "Where is it?"
        message["tool_calls"][0]["function"]["arguments"] = {"command": "cat notes"}
    row = json.dumps({"messages": messages, "tools": tools}).encode()
    options = ["--tokenizer", tmp_path, "--chat-template", "chat.jinja", "--budget"]

    def count(result):
        other = transformers.PreTrainedTokenizerFast(tokenizer_file="tokenizer.json")
        pruned = json.loads(result.stdout)["messages"]
        return len(other.apply_chat_template(pruned, tools, chat_template=TEMPLATE)["input_ids"])

    met = prune_command(*options, 3000, stdin=row)
    assert 2900 < count(met) <= 3000
    assert signal(20) in outputs_in(json.loads(met.stdout)["messages"])[0]
    unmet = prune_command(*options, 10, stdin=row, status=1)
    assert f"line 1: the trajectory still has {count(unmet)} tokens" in unmet.stderr


def test_a_row_that_the_template_refuses_passes_through(prune_command, tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ raise_exception('roles must alternate') }}")
    row = json.dumps(chat(noise(60))).encode()
    result = prune_command("--budget", 99, "--chat-template", "chat.jinja", stdin=row, status=1)
    assert result.stdout.encode() == row
    assert "line 1: the chat template refuses it: roles must alternate" in result.stderr
