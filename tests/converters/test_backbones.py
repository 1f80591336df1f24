"""Backbones of every family to Orbax and back, whole and cut."""

import functools
import json
import shutil
import stat

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from jax_pruner.converters import convert_backbone
from jax_pruner.converters.runtime import backbone as runtime
from orbax.checkpoint import v1 as ocp

from jax_pruner import Pruner, PrunerError, load_backbone
from jax_pruner.backbones.checkpoint import Checkpoint
from jax_pruner.backbones.families import FAMILIES
from jax_pruner.heads.saving import identify
from jax_pruner.hub import ModelFiles
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.backbones.tiny import edit_config, hidden_states, random_tokens, save_tiny
from tests.converters.heads import convert, edit_json, refusal, truncate

TOKENS = torch.tensor(random_tokens(1, 160))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(family):
        folder = tmp_path_factory.mktemp(family)
        return folder, save_tiny(folder, family, shard_size="1MB")

    return save


@pytest.fixture(scope="module")
def in_orbax(tmp_path_factory, tiny_backbone):
    folder = tmp_path_factory.mktemp("orbax")
    convert_backbone(tiny_backbone, folder, "orbax", shard_megabytes=0.1)
    return folder


def tensors_in(folder):
    shards = map(safetensors.torch.load_file, folder.glob("*.safetensors"))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def bits_in(folder):
    return {
        name: (tensor.dtype, tensor.shape, tensor.view(torch.uint8).numpy().tobytes())
        for name, tensor in tensors_in(folder).items()
    }


def weights(folder, precision="float32"):
    return [np.asarray(x).tobytes() for x in jax.tree.leaves(load_backbone(folder, precision))]


def unit_rms(states, epsilon):
    return states / np.sqrt((states**2).mean(-1, keepdims=True) + epsilon)


@pytest.mark.parametrize("family", FAMILIES)
def test_round_trip_is_bit_exact(family, saved, tmp_path):
    source, model = saved(family)
    convert("backbone", source, tmp_path / "orbax", "--to", "orbax")
    convert("backbone", tmp_path / "orbax", tmp_path / "back", "--to", "safetensors")
    assert bits_in(tmp_path / "back") == bits_in(source)
    assert weights(tmp_path / "orbax") == weights(source)

    back = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "back", attn_implementation="eager"
    )
    with torch.no_grad():
        found, expected = (m(TOKENS, use_cache=False).logits for m in (back, model))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("layer", [1, 2])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_cut_model_ends_in_what_a_head_reads(family, layer, saved, tmp_path):
    source, model = saved(family)
    convert("backbone", source, tmp_path, "--to", "safetensors", "--layer", layer)
    cut, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    expected = unit_rms(hidden_states(model, TOKENS)[layer], model.config.rms_norm_eps)
    np.testing.assert_allclose(hidden_states(cut, TOKENS)[-1], expected, atol=1e-5, rtol=0)

    identity = identify(files := ModelFiles.open(source), 3)
    assert not identity.mismatches(identify(ModelFiles.open(tmp_path), 3))
    reads = {"backbone": dict(identity), "layers": {layer: "rms"}, "precision": "float32"}
    with torch.no_grad():  # The transformers export cuts the whole model as it loads it.
        found = runtime.load_backbone(files, reads)(TOKENS, use_cache=False).last_hidden_state
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def test_backbone_option_takes_orbax_whole_or_cut(heads, in_orbax, tmp_path):
    def scores(backbone):
        pruner = Pruner.from_pretrained(heads["middle"], backbone=backbone and str(backbone))
        trajectory = read_trajectory(helpers.labelled_trajectory(0, outputs=1))
        ((_, found),) = pruner.score([trajectory], lambda t: t)
        return found[2]

    convert("backbone", in_orbax, tmp_path, "--to", "orbax", "--head", heads["middle"])
    expected = scores(None)
    assert np.array_equal(scores(in_orbax), expected)
    np.testing.assert_allclose(scores(tmp_path), expected, atol=1e-6, rtol=0)
    with pytest.raises(PrunerError, match="layer 3 is out of range"):
        Pruner.from_pretrained(heads["last"], backbone=str(tmp_path))


def test_orbax_itself_loads_the_shards(in_orbax, tiny_backbone):
    shards = [ocp.load(path) for path in in_orbax.glob("*.orbax")]
    assert len(shards) == 2 and all(sum(x.nbytes for x in s.values()) <= 1e5 for s in shards)
    found = {name: torch.tensor(x) for shard in shards for name, x in shard.items()}
    torch.testing.assert_close(found, tensors_in(tiny_backbone), atol=0, rtol=0)
    part = (slice(3, 9), slice(16, 32))
    read = Checkpoint(ModelFiles.open(in_orbax)).read("embed_tokens.weight", part=part)
    assert np.array_equal(read, found["model.embed_tokens.weight"][part])


def test_fp8_is_copied_or_widened(tmp_path):
    """MiMo's global layers, whose keys and values share scales, at their real head sizes."""
    source, sizes = tmp_path / "source", {"head_dim": 192, "v_head_dim": 128, "hidden_size": 128}
    layers = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
    save_tiny(source, "mimo_v2_flash", dtype=torch.bfloat16, **sizes, **layers)
    state, prefix = tensors_in(source), "model.layers.0.self_attn"
    for name, scales in (("k_proj", [1.0, 2.0, 4.0, 8.0]), ("v_proj", [16.0, 32.0])):
        key = f"{prefix}.{name}.weight"
        state[key] = state[key].to(torch.float8_e4m3fn)
        state[f"{key}_scale_inv"] = torch.tensor(scales)[:, None]
    safetensors.torch.save_file(state, source / "model.safetensors")
    edit_config(source, quantization_config={"quant_method": "fp8", "weight_block_size": [128] * 2})

    convert("backbone", source, tmp_path / "orbax", "--to", "orbax")
    convert("backbone", tmp_path / "orbax", tmp_path / "back", "--to", "safetensors")
    assert bits_in(tmp_path / "back") == bits_in(source)
    assert weights(tmp_path / "orbax") == weights(source)

    convert("backbone", source, tmp_path / "wide", "--to", "safetensors", "--dequantise")
    wide = transformers.AutoModel.from_pretrained(tmp_path / "wide")
    scales = torch.tensor([2, 16, 8, 32]).repeat_interleave(64)[:, None]
    expected = state[f"{prefix}.v_proj.weight"].bfloat16() * scales
    assert torch.equal(wide.layers[0].self_attn.v_proj.weight, expected)

    reads = {"backbone": dict(identify(files := ModelFiles.open(source), 3)), "layers": {1: ""}}
    with pytest.raises(PrunerError, match="--dequantise"):
        runtime.load_backbone(files, reads)


def test_overwriting_leaves_no_old_weights(in_orbax, tiny_backbone, tmp_path):
    out = shutil.copytree(tiny_backbone, tmp_path / "out")
    convert("backbone", in_orbax, out, "--to", "safetensors", "--layer", 1, "--overwrite")
    assert not any(".layers.1." in name for name in tensors_in(out))
    assert len({stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()}) == 1


def largest_file(folder):
    return max(folder.glob("*.orbax/**/d/*"), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: truncate(largest_file(folder)), ".orbax is truncated or damaged"),
        (lambda folder: largest_file(folder).unlink(), ".orbax is truncated or damaged"),
        (lambda folder: shutil.rmtree(max(folder.glob("*.orbax"))), "has no model-00002-of-00002"),
        (lambda folder: truncate(folder / "model.orbax.index.json"), "is not valid JSON"),
        (lambda folder: edit_config(folder, intermediate_size=48), "but the config calls for"),
        (lambda folder: edit_config(folder, num_hidden_layers=4), "lacks tensors: layers.3."),
        (lambda folder: edit_config(folder, num_hidden_layers=2), "unexpected tensors: layers.2."),
        (
            lambda folder: edit_json(
                folder / "model.orbax.index.json", lambda i: i.update(version=2)
            ),
            "format version 2",
        ),
    ],
)
def test_damaged_orbax(damage, cause, in_orbax, tmp_path):
    damage(source := shutil.copytree(in_orbax, tmp_path / "source"))
    assert cause in refusal("backbone", source, tmp_path / "out", "--to", "safetensors")
    assert list(tmp_path.iterdir()) == [source]


def test_bad_requests(heads, tiny_backbone, tmp_path):
    source = helpers.save_tiny_backbone(tmp_path / "source", seed=1)
    command = ("backbone", source, tmp_path / "out", "--to", "orbax")
    assert "layer 9 is out of range" in refusal(*command, "--layer", 9)
    assert "fingerprint" in refusal(*command, "--head", heads["middle"])
    assert "not both" in refusal(*command, "--head", heads["middle"], "--layer", 2)
    truncate(source / "model.safetensors")
    assert "model.safetensors is damaged" in refusal(*command)
    assert "model.safetensors is damaged" in refusal("inspect", source)
    assert list(tmp_path.iterdir()) == [source]


def test_inspect(in_orbax, tiny_backbone):
    original, copy = (
        json.loads(convert("inspect", x, "--json")) for x in (tiny_backbone, in_orbax)
    )
    assert copy == original | {"format": "orbax", "shards": 2}
    assert original["parameters"] == sum(x.numel() for x in tensors_in(tiny_backbone).values())
    assert original["needs_bytes"]["float32"] == 4 * original["parameters"]
