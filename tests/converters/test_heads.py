"""Heads out to every format, and back."""

import json
import re
import shutil
from pathlib import Path
from unittest import mock

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.torch
import torch
from jax_pruner.converters import layout, read_head
from jax_pruner.converters.formats import FORMATS
from torch.nn import functional

from jax_pruner.heads.base import Examples
from jax_pruner.heads.hints.chat import ChatHints
from jax_pruner.heads.line_head import HINTS
from jax_pruner.heads.manifest import DEFAULT_HEAD
from jax_pruner.heads.saving import load_head
from tests import helpers
from tests.converters.heads import (
    WIDTH,
    convert,
    edit_json,
    files_in,
    paper_state,
    refusal,
    save_paper_head,
    save_random_head,
)

FITTING = [
    (name, to)
    for name in ("chat", "light", "line", "middle", "last", "plain")
    for to in FORMATS
    if to != "swe-pruner-pro" or name in ("last", "plain")
]


def inputs(tokens):
    rng = np.random.default_rng(1)
    counts = np.resize([1, 2, 3, 5, 6, 10, 11, 20, 21, 50, 51, 100, 101, 200, 201, 9999], tokens)
    return rng.standard_normal((tokens, WIDTH), np.float32), counts


def inputs_for(name, rows):
    sizes = {
        "line": (WIDTH, HINTS),
        "chat": (WIDTH, ChatHints.COUNT),
        "light": (0, ChatHints.COUNT),
    }
    if name not in sizes:
        return inputs(rows)
    rng, (width, hints) = np.random.default_rng(1), sizes[name]
    return [rng.standard_normal((rows, *shape), np.float32) for shape in ((2, width), (hints,))]


@jax.jit
def in_flax(head, states, extra):
    if states.ndim == 2:
        return head(states, extra)
    ids = np.zeros(len(states), int)
    return head.predicted_logits(Examples(states, extra, ids, ids, ids, ids), 1)


@pytest.mark.parametrize(("name", "to"), FITTING)
def test_round_trip_is_bit_exact_and_logits_agree(name, to, heads, exported, tmp_path):
    convert("import", exported(name, to), tmp_path / "back")
    assert files_in(tmp_path / "back") == files_in(heads[name])

    given = inputs_for(name, 64)
    with torch.no_grad():
        found = FORMATS[to].load(exported(name, to))(*map(torch.tensor, given))
    expected = in_flax(load_head(heads[name])[0], *given)
    assert np.std(expected) > 0.1
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("to", "dtype"), [("safetensors", "float16"), ("pt2", "bfloat16"), ("pt2", "float16")]
)
@pytest.mark.parametrize("name", ["line", "middle"])
def test_half_precision_in_one_file(name, to, dtype, heads, tmp_path):
    file = tmp_path / f"head.{to}"
    printed = convert("export", heads[name], file, "--to", to, "--dtype", dtype)
    assert list(tmp_path.iterdir()) == [file]
    assert 1e-5 < float(re.search(r"difference from Flax: (\S+),", printed)[1]) < 0.05
    assert json.loads(convert("inspect", file, "--json"))["dtype"] == dtype

    back = layout.to_torch(read_head(file)[0])
    for key, tensor in layout.to_torch(load_head(heads[name])[0]).items():
        rounded = torch.tensor(tensor).to(getattr(torch, dtype)).float()
        assert np.array_equal(back[key], tensor if key.endswith(("mean", "deviation")) else rounded)


@pytest.mark.parametrize("name", ["chat", "line", "middle"])
def test_pt2_takes_any_number_of_rows_of_any_float_type(name, heads, exported):
    path = exported(name, "pt2") / "head.pt2"
    program, head = torch.export.load(path).module(), load_head(heads[name])[0]
    for rows in (0, 1, 5, 3000):
        states, extra = inputs_for(name, rows)
        states = torch.tensor(states).bfloat16()
        expected = in_flax(head, states.float().numpy(), extra) if rows else np.empty(0)
        for given in (states, states.float()):
            found = program(given, torch.tensor(extra))
            np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)
    assert str(helpers.ROOT).encode() not in path.read_bytes()


def test_the_packaged_head_comes_back_the_same(tmp_path):
    printed = convert("export", "default", tmp_path / "out", "--to", "transformers")
    assert float(re.search(r"difference from Flax: (\S+),", printed)[1]) < 1e-5
    convert("import", tmp_path / "out", tmp_path / "back")
    assert files_in(tmp_path / "back") == files_in(Path(DEFAULT_HEAD))


def test_the_papers_directory_has_the_papers_layout(exported):
    folder = exported("last", "swe-pruner-pro")
    assert sorted(files_in(folder)) == ["best_model.pt", "model_config.json"]
    state = torch.load(folder / "best_model.pt", weights_only=True)
    assert {k: v.shape for k, v in state.items()} == {k: v.shape for k, v in paper_state().items()}
    config = json.loads((folder / "model_config.json").read_text())
    assert (config["use_size_emb"], config["n_size_buckets"], config["hidden_dim"]) == (True, 8, 32)


@pytest.mark.parametrize(
    ("layer", "rule", "options", "reason"),
    [
        (2, "history", {"standardise": False}, "reads layer 2, and the server feeds the last, 3"),
        (3, "history", {}, "it standardises its input"),
        (3, "pinned", {"standardise": False}, "it reads pinned windows"),
        (3, "history", {"kind": "line"}, "it is a line head"),
    ],
)
def test_a_head_that_the_papers_server_would_misread(
    layer, rule, options, reason, tiny_backbone, tmp_path
):
    head = save_random_head(tmp_path / "head", tiny_backbone, layer, rule, **options)
    message = refusal("export", head, tmp_path / "out", "--to", "swe-pruner-pro")
    assert reason in message and ";" not in message
    assert message.endswith("These formats fit: transformers, safetensors, pt2")
    assert list(tmp_path.iterdir()) == [head]


@pytest.mark.parametrize("spelling", [{}, {"use_size_emb": None, "use_size_embedding": True}])
def test_a_released_head_needs_only_the_backbones_config(spelling, tiny_backbone, tmp_path):
    (backbone := tmp_path / "backbone").mkdir()
    shutil.copy(tiny_backbone / "config.json", backbone)
    edit_json(backbone / "config.json", lambda c: c.update(max_position_embeddings=262144))
    source = save_paper_head(tmp_path / "paper", **spelling)
    convert("import", source, tmp_path / "head", "--backbone", backbone)

    head, manifest = load_head(tmp_path / "head")
    assert manifest.reads.layers == {3: "final_norm"}
    window = manifest.reads.window
    assert (window.rule, window.max_tokens, window.task_tokens) == ("history", 16384, 1024)
    assert manifest.training["settings"]["lr"] == 3e-5

    state, (states, counts) = paper_state(), inputs(16)
    pair = {n: [state[f"compression_head.{n}.{x}"] for x in ("weight", "bias")] for n in "0147"}
    rows = [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7]
    x = torch.tensor(states) + state["size_embedding.weight"][rows]
    x = functional.layer_norm(x, [WIDTH], *pair["0"])
    x = functional.gelu(
        functional.linear(functional.gelu(functional.linear(x, *pair["1"])), *pair["4"])
    )
    expected = functional.linear(x, *pair["7"])[:, 0]
    np.testing.assert_allclose(head(states, counts), expected, atol=1e-5, rtol=0)

    convert("export", tmp_path / "head", tmp_path / "again", "--to", "swe-pruner-pro")
    again = torch.load(tmp_path / "again/best_model.pt", weights_only=True)
    torch.testing.assert_close(again, state, atol=0, rtol=0)


def test_prune_takes_the_papers_directory(tiny_backbone, tmp_path):
    paper = save_paper_head(tmp_path / "paper")
    convert("import", paper, tmp_path / "head", "--backbone", tiny_backbone)
    rows = helpers.write_jsonl(tmp_path / "in.jsonl", [helpers.labelled_trajectory(0)])
    prune = ("prune", rows, "--threshold", 1, "--precision", "float32", "--head")
    direct = helpers.run(*prune, paper, "--backbone", tiny_backbone)
    assert "(filtered " in direct.stdout, direct.stderr
    assert direct.stdout == helpers.run(*prune, tmp_path / "head").stdout
    assert "pass --backbone, with a model of width 32" in helpers.run(*prune, paper).stderr


@pytest.mark.parametrize("to", [*FORMATS, None])
def test_import_by_hub_name(to, heads, exported, tmp_path):
    repository = exported("last", to) if to else heads["last"]
    (snapshot := tmp_path / "cache/snapshots/commit").mkdir(parents=True)

    def download(name, filename, revision):
        assert name == "someone/head"
        if not (repository / filename).exists():
            raise huggingface_hub.errors.RemoteEntryNotFoundError("", response=mock.MagicMock())
        return shutil.copy(repository / filename, snapshot)

    with mock.patch("huggingface_hub.hf_hub_download", download):
        convert("import", "someone/head", tmp_path / "back")
    assert files_in(tmp_path / "back") == files_in(heads["last"])


def test_import_can_point_a_head_at_a_copy_of_its_backbone(exported, tiny_backbone, tmp_path):
    copy = shutil.copytree(tiny_backbone, tmp_path / "copy")
    convert("import", exported("middle", "pt2"), tmp_path / "head", "--backbone", copy)
    named = load_head(tmp_path / "head")[1].reads.backbone
    assert named.name == str(copy) and named.fingerprint

    other = helpers.save_tiny_backbone(tmp_path / "other", seed=1)
    message = refusal("import", exported("middle", "pt2"), tmp_path / "no", "--backbone", other)
    assert "is not the backbone that was trained on" in message and "fingerprint" in message


def test_a_safetensors_export_is_plain(exported):
    state = safetensors.torch.load_file(exported("plain", "safetensors") / "model.safetensors")
    modules = ("norm", "first", "second", "logit")
    assert set(state) == {f"{module}.{leaf}" for module in modules for leaf in ("weight", "bias")}


def test_inspect(heads, exported, tiny_backbone, tmp_path):
    facts = json.loads(convert("inspect", heads["middle"], "--json"))
    assert facts["needs"] == f"layer 2 of {tiny_backbone}"
    assert facts["parameters"] == 2 * 32 * 32 + (8 + 2 + 2 + 2 + 1) * 32 + 1
    assert facts["exports_to"] == ["transformers", "safetensors", "pt2"]
    facts = json.loads(convert("inspect", exported("line", "pt2"), "--json"))
    assert (facts["architecture"]["kind"], facts["width"]) == ("line", WIDTH)
    assert f"hints [N, {HINTS}]" in facts["takes"]
    for to in FORMATS:
        assert re.search(rf"^format +{to}$", convert("inspect", exported("last", to)), re.M)

    paper = save_paper_head(tmp_path / "paper", paper_state() | {"extra": torch.ones(2)})
    facts = json.loads(convert("inspect", paper / "best_model.pt", "--json"))
    assert facts["unknown_tensors"] == ["extra"] and "width 32" in facts["needs"]
