"""Line ids under a template that lays out calls and results as Qwen3-Coder's do."""

import pytest
from transformers import PreTrainedTokenizerFast

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.windows import Window
from jax_pruner.hub import ModelFiles
from jax_pruner.trajectories import read_trajectory
from tests import helpers

# Arguments must be a mapping, and results that follow each other share one user turn.
TEMPLATE = (
    "{% for m in messages %}{% set joined = loop.previtem and loop.previtem.role == m.role %}"
    "{% if not joined %}{{ '' if loop.first else '<|im_end|>\\n' }}"
    "<|im_start|>{{ m.role | replace('tool', 'user') }}{% endif %}"
    "{% set wrap = '\\n<tool_response>\\n%s\\n</tool_response>' if m.role == 'tool' else '\\n%s' %}"
    "{{ wrap % m.content }}"
    "{% for call in m.tool_calls or [] %}<function={{ call.function.name }}>"
    "{% for key, value in call.function.arguments | items %}"
    "<parameter={{ key }}>{{ value }}{% endfor %}{% endfor %}{% endfor %}"
)
# Each output, and the text of each line's tokens. The wrapper's line feeds merge into some.
OUTPUTS = {
    "alpha\nbeta": {0: "alpha\n", 1: "beta"},
    "": {},
    "\n\nalpha\n": {0: "\n\n", 1: "\n", 2: "alpha\n\n"},
    "错误\r\nbeta": {0: "错误\r\n", 1: "beta"},
}


@pytest.mark.parametrize("rule", ["history", "pinned"])
def test_results_that_share_a_turn_keep_their_own_lines(tmp_path, rule):
    folder = helpers.save_tiny_backbone(tmp_path, template=TEMPLATE)
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    chat = [{"role": "user", "content": "Fix it."}, helpers.turn("")[0]]
    chat += [helpers.turn(output)[1] for output in OUTPUTS]
    messages = read_trajectory({"messages": chat}).messages
    encoder = Encoder.load(ModelFiles.open(folder), Window(rule))

    found = {output: {} for output in OUTPUTS}
    for ids, outputs, lines, _ in encoder.encode(messages, range(2, len(chat))):
        for index, line in set(zip(outputs[lines >= 0], lines[lines >= 0], strict=True)):
            own = ids[(outputs == index) & (lines == line)]
            found[messages[index].text][line] = tokenizer.decode(own)
    assert found == OUTPUTS

    chat[1]["tool_calls"][0]["function"]["arguments"] = {"command": "cat notes"}
    expected = tokenizer.apply_chat_template(chat, chat_template=TEMPLATE, return_dict=False)
    assert encoder.template.encode(messages).token_ids.tolist() == expected
