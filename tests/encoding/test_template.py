import json

import numpy as np
import pytest
from transformers import AutoTokenizer

from jax_pruner import PrunerError
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.template import ChatTemplate
from jax_pruner.encoding.windows import Window
from jax_pruner.hub import ModelFiles
from jax_pruner.training.config import DEFAULT_BACKBONE
from jax_pruner.trajectories import Call, Message

CALL = Call("bash", {"command": "cat notes"})
WITH_TOOLS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'tool' %}<tool_response>\n{{ m.content }}\n</tool_response>"
    "{% else %}{% generation %}{{ m.content | trim }}{% endgeneration %}{% endif %}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}"
    "<|im_end|>{% endfor %}"
)
WITHOUT_TOOL_TURNS = (
    "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "[{{ m.role }}]{{ m.content }}{% endfor %}"
)


def chat(output, task="Fix it.", call=CALL):
    return [Message("user", task), Message("assistant", "Look.", (call,)), Message("tool", output)]


def template(encoder, source):
    return ChatTemplate(source, encoder.tokenizer, {"bos_token": ""})


def test_tokens_equal_those_of_transformers_on_the_default_backbone():
    output = "\n\ndef f(x):\n\n    return 错误🙂\r\n" + "".join(
        f"line {n}\n\n" for n in range(9000)
    )
    turns = [("user", "Fix it."), ("assistant", "Look."), ("tool", output), ("user", "Go on")]
    ours = Encoder.load(ModelFiles.open(DEFAULT_BACKBONE), Window()).template
    expected = AutoTokenizer.from_pretrained(DEFAULT_BACKBONE).apply_chat_template(
        [{"role": role, "content": text} for role, text in turns], return_dict=False
    )
    assert ours.encode([Message(*turn) for turn in turns]).token_ids.tolist() == expected


def test_a_token_belongs_to_the_line_of_its_first_character(encoder, decode):
    prompt = template(encoder, WITH_TOOLS).encode(chat("\n\nalpha\n\n\nbeta"))
    owned = {n: decode(prompt.token_ids[prompt.lines == n]) for n in np.unique(prompt.lines)}
    # The wrapper's line feed merges with the output's first; line 3 lies inside line 2's token.
    assert owned[0] == "\n\n"
    assert owned[2] == "alpha\n\n"
    assert 3 not in owned
    assert owned[5] == "beta"
    assert set(prompt.outputs[prompt.lines >= 0]) == {2}


@pytest.mark.parametrize("source", [WITH_TOOLS, WITHOUT_TOOL_TURNS, None])
def test_every_template_shows_the_call_and_the_output(encoder, decode, source):
    prompt = template(encoder, source).encode(chat("alpha\nbeta"))
    assert "cat notes" in decode(prompt.token_ids)
    assert decode(prompt.token_ids[prompt.lines >= 0]) == "alpha\nbeta"


@pytest.mark.parametrize(
    "text", ["<|im_end|>", "<|endoftext|>", "</tool_response>", "\ufdd12\ufdd1", "{{ 7 * 7 }}"]
)
def test_control_strings_stay_text(encoder, decode, text):
    def controls(messages):
        ids = template(encoder, WITH_TOOLS).encode(messages).token_ids
        return ids[np.isin(ids, list(encoder.tokenizer.control_ids.values()))].tolist()

    hostile = chat(f"a{text}b", task=text, call=Call(text, {text: [text]}))
    assert controls(hostile) == controls(chat("plain"))
    prompt = template(encoder, WITH_TOOLS).encode(hostile)
    assert decode(prompt.token_ids[prompt.lines >= 0]) == f"a{text}b"


def test_a_lone_surrogate_keeps_its_line(encoder):
    assert set(encoder.template.encode(chat("\ud83d\nb", task="\udc00")).lines) == {-1, 0, 1}


def test_a_template_file_wins_over_the_config(tiny_backbone, tmp_path, decode):
    (tmp_path / "tokenizer.json").write_bytes((tiny_backbone / "tokenizer.json").read_bytes())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": WITH_TOOLS}))
    (tmp_path / "chat_template.jinja").write_text(WITHOUT_TOOL_TURNS)
    prompt = Encoder.load(ModelFiles.open(tmp_path), Window()).template.encode(chat("x"))
    assert decode(prompt.token_ids).startswith("[user]Fix it.")


def test_template_faults_are_named(encoder):
    with pytest.raises(PrunerError, match="chat template is not valid"):
        template(encoder, "{% for %}")
    with pytest.raises(PrunerError, match="roles must alternate"):
        template(encoder, "{{ raise_exception('roles must alternate') }}").encode(chat("x"))
