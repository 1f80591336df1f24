import shutil

import jax
import numpy as np
import pytest
import torch

from jax_pruner import PrunerError, load_backbone
from jax_pruner.backbones import loading
from jax_pruner.backbones.checkpoint import Checkpoint
from jax_pruner.hub import ModelFiles
from tests.backbones.tiny import edit_tensors, save_tiny

EXPERT = "layers.2.mlp.experts.7.up_proj.weight"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    save_tiny(folder, "qwen3_moe", dtype=torch.bfloat16)
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "copy")


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        (EXPERT, None, f"lacks tensors: {EXPERT}"),
        (EXPERT, torch.zeros(64, 32), rf"{EXPERT} has shape \(64, 32\), .* \(32, 64\)"),
        (EXPERT, torch.zeros(32, 64, dtype=torch.int8), f"{EXPERT} has type I8"),
        ("layers.0.self_attn.q_proj.bias", torch.zeros(64), "unexpected tensors: .*q_proj.bias"),
        ("layers.3.input_layernorm.weight", torch.zeros(64), "unexpected tensors: layers.3"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_by_name(folder, name, tensor, message):
    key = f"model.{name}"
    edit_tensors(
        folder, lambda all_: all_.pop(key) if tensor is None else all_.update({key: tensor})
    )
    with pytest.raises(PrunerError, match=message):
        load_backbone(folder)


def test_multi_token_predictors_are_skipped(folder):
    extra = {"mtp.fc.weight": torch.zeros(2), "model.mtp.layers.0.enorm.weight": torch.zeros(2)}
    edit_tensors(folder, lambda tensors: tensors.update(extra))
    assert load_backbone(folder).depth == 3


@pytest.mark.parametrize("kept_bytes", [0, 100, -1])
def test_a_truncated_file_is_refused(folder, kept_bytes):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(PrunerError, match=r"model\.safetensors is damaged"):
        load_backbone(folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"layer": 0}, "1 to 3"), ({"layer": 4}, "1 to 3"), ({"precision": "int4"}, "int4")],
)
def test_bad_arguments_are_refused(saved, arguments, message):
    with pytest.raises(PrunerError, match=message):
        load_backbone(saved, **arguments)


@pytest.mark.parametrize("layers", [[], [2], [3, 2], [0, 3], [2, 2, 3]])
def test_layers_that_cannot_be_read_are_refused(saved, layers):
    ids = np.ones((1, 8), int)
    with pytest.raises(PrunerError, match="ascend"):
        load_backbone(saved).read(ids, ids, layers)


def test_loading_in_slabs_gives_the_same_weights(saved, monkeypatch):
    whole = load_backbone(saved, "int8")
    monkeypatch.setattr(loading, "_SLAB_BYTES", 1000)
    jax.tree.map(np.testing.assert_array_equal, load_backbone(saved, "int8"), whole)


def test_the_fingerprint_follows_values_and_not_their_type(saved, folder):
    def fingerprint(folder):
        return Checkpoint(ModelFiles.open(folder)).fingerprint()

    edit_tensors(folder, lambda tensors: tensors.update({k: x.float() for k, x in tensors.items()}))
    assert fingerprint(folder) == fingerprint(saved)
    edit_tensors(
        folder, lambda tensors: tensors["model.layers.0.input_layernorm.weight"].add_(0.01)
    )
    assert fingerprint(folder) != fingerprint(saved)
