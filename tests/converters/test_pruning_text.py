"""The exports prune text as `Pruner` does, with no JAX."""

import ast
import functools
import importlib
import json
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jax_pruner.converters.runtime.kinds import vote

from jax_pruner import Policy, Pruner
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.heads.manifest import Manifest
from jax_pruner.hub import ModelFiles
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.converters.heads import convert, edit_json, files_in

# What `pip install torch transformers` is sure to bring.
AT_HAND = {
    "torch",
    "transformers",
    "numpy",
    "tokenizers",
    "jinja2",
    "huggingface_hub",
    "safetensors",
}
AWKWARD = "错误🙂 needle\r\n\n\n<|im_end|> alpha </tool_response>\n" * 15 + "value " * 400 + "\nend"
CHAT = [*helpers.labelled_trajectory(0)["messages"], *helpers.turn(AWKWARD), *helpers.turn("")]
CHAT[0]["content"] = "Mend it."  # Guards would keep the lines that share a word with the task.

WITHOUT_JAX = """
import json, sys
sys.modules.update(dict.fromkeys(["jax", "flax", "jax_pruner", "jaxtyping", "etils", "ml_dtypes"]))
from transformers import AutoModel
model = AutoModel.from_pretrained(sys.argv[1], trust_remote_code=True)
print(json.dumps(model.prune(json.load(sys.stdin), threshold=float(sys.argv[2]))))
"""


def load(folder, **options):
    return transformers.AutoModel.from_pretrained(folder, trust_remote_code=True, **options)


@pytest.fixture(scope="module")
def in_jax(heads):
    """A head's scores for CHAT, a threshold that splits them, and the chat pruned at it."""

    @functools.cache
    def results(name):
        pruner = Pruner.from_pretrained(heads[name])
        ((_, scores),) = pruner.score([read_trajectory(CHAT)], lambda t: t, lambda t: t.outputs)
        ranked = np.unique(np.concatenate(list(scores.values())))
        middle = ranked[len(ranked) // 3 : -len(ranked) // 3]
        threshold = float(middle[np.diff(middle).argmax() :][:2].mean())
        pruner.policy = Policy(threshold)
        pruned = pruner.prune(CHAT)
        assert json.dumps(pruned).count("(filtered") > 3
        return scores, threshold, pruned

    return results


def assert_same_scores(found, expected):
    assert found.keys() == expected.keys()
    for index, scores in expected.items():
        np.testing.assert_allclose(found[index], scores, atol=3e-4, rtol=0)


@pytest.mark.parametrize("name", ["chat", "light", "line", "line_on_history", "middle", "last"])
def test_scores_and_text_match(name, exported, in_jax):
    model, (scores, threshold, pruned) = load(exported(name, "transformers")), in_jax(name)
    assert_same_scores(model.score(CHAT), scores)
    assert model.prune(CHAT, threshold) == pruned
    assert (
        model.prune_output(CHAT[4]["content"], None, CHAT[:4], threshold).text
        == pruned[4]["content"]
    )


def test_one_output_after_a_history_that_is_already_pruned(exported, in_jax):
    model, (_, threshold, pruned) = load(exported("middle", "transformers")), in_jax("middle")
    call = {"name": "bash", "arguments": {"command": "cat part1"}}
    result = model.prune_output(CHAT[4]["content"], call, pruned[:3], threshold=1)
    assert result.tokens_after < result.tokens_before and not result.kept.all()
    assert model.prune_output("short\n", call, threshold=threshold).text == "short\n"
    assert model.prune_output("").text == ""


@pytest.mark.parametrize(
    "wrap",
    [
        "<returncode>1</returncode>\n<output>\n{}</output>".format,
        lambda text: json.dumps({"exit_code": 1, "stdout": text, "stderr": "No such file"}),
    ],
)
def test_one_output_keeps_its_wrapper_and_all_its_pieces(exported, wrap):
    model, text = load(exported("middle", "transformers")), CHAT[2]["content"]
    pruned = model.prune_output(text, history=CHAT[:2], threshold=1).text
    assert pruned != text
    assert model.prune_output(wrap(text), history=CHAT[:2], threshold=1).text == wrap(pruned)


def test_in_a_process_that_cannot_import_jax(exported, in_jax, tmp_path):
    _, threshold, pruned = in_jax("line")
    result = subprocess.run(
        [sys.executable, "-c", WITHOUT_JAX, exported("line", "transformers"), str(threshold)],
        input=json.dumps(CHAT),
        env=os.environ | {"HF_MODULES_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == pruned


def test_the_carried_code_imports_only_what_its_users_have(exported):
    folder, imported = exported("middle", "transformers"), set()
    assert len([path for path in folder.iterdir() if path.is_file()]) == 5
    bundle = runpy.run_path(folder / "jax_pruner_code.py")
    files = [path.read_text(encoding="utf-8") for path in folder.glob("*.py")]
    for source in [*files, *bundle["SOURCES"].values()]:
        for node in ast.walk(ast.parse(source, feature_version=(3, 12))):
            if isinstance(node, ast.Import):
                imported |= {name.name.partition(".")[0] for name in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names - {bundle["PACKAGE"], "upath"} == AT_HAND | {
        "filelock"
    }


@pytest.fixture(scope="module")
def cut(tmp_path_factory, heads, tiny_backbone):
    folder = tmp_path_factory.mktemp("cut")
    convert("backbone", tiny_backbone, folder, "--to", "safetensors", "--head", heads["middle"])
    return folder


@pytest.fixture(scope="module")
def engine(cut):
    """Answers in lists, as SGLang does."""
    model = transformers.AutoModel.from_pretrained(cut)
    return lambda ids: model(torch.tensor([ids])).last_hidden_state[0].tolist()


@pytest.fixture
def carried(exported, monkeypatch):
    """Imports the `pruner.py` in an export's folder."""

    def module(name, to):
        folder = exported(name, to)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        monkeypatch.syspath_prepend(folder.parent.parent)
        return importlib.import_module(f"{folder.parent.name}.{folder.name}.pruner")

    return module


@pytest.mark.parametrize("to", ["safetensors", "pt2"])
@pytest.mark.parametrize("name", ["line", "middle"])
def test_an_export_for_engines_prunes_text(name, to, carried, engine, in_jax):
    pruner, (scores, threshold, pruned) = carried(name, to).load(engine), in_jax(name)
    assert_same_scores(pruner.score(CHAT), scores)
    assert pruner.prune(CHAT, threshold) == pruned


def test_an_engine_that_pools_lines_itself_gets_their_hints(
    carried, engine, exported, heads, in_jax
):
    hints = carried("line", "pt2").hints(CHAT)
    assert hints.keys() == in_jax("line")[0].keys()

    reads = Manifest.of_folder(heads["line"]).reads
    encoder = Encoder.load(ModelFiles.open(reads.backbone.name), reads.window)
    windows = encoder.encode(read_trajectory(CHAT).messages, [4])
    states = torch.cat([torch.tensor(engine(window.token_ids.tolist())) for window in windows])
    lines = np.concatenate([window.lines for window in windows])
    each = [states[lines == line] for line in range(len(hints[4]))]
    pooled = torch.stack([torch.stack([x.mean(0), x[-1]]) for x in each])
    head = torch.export.load(exported("line", "pt2") / "head.pt2").module()
    scores = head(pooled, torch.tensor(hints[4])).sigmoid()
    np.testing.assert_allclose(scores, in_jax("line")[0][4], atol=3e-4, rtol=0)


def test_states_from_an_engine_that_runs_a_cut_backbone(cut, engine, exported, in_jax):
    model = load(exported("middle", "transformers"))
    model.use_engine(engine)
    assert_same_scores(model.score(CHAT), in_jax("middle")[0])

    model.use_engine(lambda ids: torch.zeros(len(ids) - 5, 32))
    with pytest.raises(ValueError, match="prefix cache"):
        model.score(CHAT)
    model.use_engine(lambda ids: torch.nn.functional.normalize(torch.tensor(engine(ids))))
    with pytest.raises(ValueError, match=r"RMS 0\.177, and this head reads layer 2 at RMS 1"):
        model.score(CHAT)

    model = load(exported("middle", "transformers"), backbone=str(cut))
    assert_same_scores(model.score(CHAT), in_jax("middle")[0])
    with pytest.raises(ValueError, match="is cut below layer 3"):
        load(exported("last", "transformers"), backbone=str(cut)).score(CHAT)


def test_another_backbone_is_refused(exported, tmp_path):
    other = helpers.save_tiny_backbone(tmp_path, seed=1)
    with pytest.raises(ValueError, match=r"not the backbone that was trained on.*fingerprint"):
        load(exported("middle", "transformers"), backbone=str(other)).score(CHAT)


def test_a_missing_tensor_is_not_filled_at_random(exported, tmp_path):
    folder = shutil.copytree(exported("middle", "transformers"), tmp_path / "export")
    state = safetensors.torch.load_file(folder / "model.safetensors")
    del state["head.first.bias"]
    safetensors.torch.save_file(state, folder / "model.safetensors")
    with pytest.raises(ValueError, match=r"lacks tensors: head\.first\.bias"):
        load(folder)


@pytest.mark.parametrize("name", ["line", "middle"])
def test_saved_again_by_transformers(name, exported, heads, tmp_path):
    model = load(exported(name, "transformers"), dtype=torch.bfloat16)
    model.score(CHAT[:3])
    model.save_pretrained(tmp_path / "saved")
    convert("import", tmp_path / "saved", tmp_path / "back")
    assert files_in(tmp_path / "back") == files_in(heads[name])


def test_names_stay_text_in_the_model_card(heads, tmp_path):
    head, name = shutil.copytree(heads["middle"], tmp_path / "head"), "a: b\n---\n`<img>`"
    edit_json(head / "head.json", lambda m: m["reads"]["backbone"].update(name=name, revision="1"))
    convert("export", head, tmp_path / "out", "--to", "transformers")
    _, front, body = (tmp_path / "out/README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(front)["base_model"] == name
    assert "# A pruning head for `a: b\\n---\\n'<img>'`\n" in body
    assert "after layer 2 of 3, at unit RMS" in body


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-3, 3)), min_size=1), st.integers(-3, 3))
def test_the_vote_is_a_strict_majority(tokens, threshold):
    lines, logits = np.array(sorted(tokens, key=lambda token: token[0])).T
    majority = [np.mean(logits[lines == line] >= threshold) > 0.5 for line in lines]
    assert (vote(logits, lines) >= threshold).tolist() == majority
