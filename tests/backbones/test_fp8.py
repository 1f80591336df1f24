"""Block FP8. transformers misreads MiMo's scales, so the weights here are dequantised by hand."""

import shutil

import numpy as np
import pytest
import torch
import transformers

from jax_pruner import PrunerError, load_backbone
from jax_pruner.backbones import fp8, read_config
from jax_pruner.backbones.checkpoint import Checkpoint
from jax_pruner.hub import ModelFiles
from tests.backbones.real import FP8
from tests.backbones.tiny import (
    cosines,
    edit_config,
    edit_tensors,
    hidden_states,
    random_tokens,
    relative_error,
    save_tiny,
)

GLOBAL, SLIDING = "model.layers.0.self_attn.", "model.layers.1.self_attn."
EXPERT = "model.layers.1.mlp.experts.3.down_proj.weight"


def scale_rows(tensors, name, rows):
    """Each row's scales. In a global layer, head h's key and value rows follow this table."""
    if name not in (GLOBAL + "k_proj.weight", GLOBAL + "v_proj.weight"):
        return tensors[name + "_scale_inv"].repeat_interleave(128, dim=0)[:rows]
    k, v = (tensors[f"{GLOBAL}{x}_proj.weight_scale_inv"] for x in "kv")
    table = {
        "k_proj": lambda h: [k[2 * h]] * 128 + [k[2 * h + 1]] * 64,
        "v_proj": lambda h: [k[2 * h + 1]] * 64 + [v[h]] * 64,
    }[name.split(".")[-2]]
    return torch.stack([row for head in range(4) for row in table(head)])


@pytest.fixture(scope="module")
def mimo(tmp_path_factory):
    """MiMo's real head counts and sizes for keys and values: (FP8 folder, plain folder)."""
    packed, plain = tmp_path_factory.mktemp("fp8"), tmp_path_factory.mktemp("plain")
    save_tiny(
        packed,
        "mimo_v2_flash",
        num_hidden_layers=2,
        layer_types=["full_attention", "sliding_attention"],
        hidden_size=256,
        num_key_value_heads=4,
        head_dim=192,
        v_head_dim=128,
        intermediate_size=200,
        moe_intermediate_size=128,
        n_routed_experts=4,
    )
    shutil.copy(packed / "config.json", plain)
    edit_config(packed, quantization_config=FP8)
    generator, real = torch.Generator().manual_seed(0), {}

    def quantise(tensors):
        names = [n for n in tensors if n.endswith("_proj.weight") and "o_proj" not in n]
        for name in names:
            blocks = [-(-size // 128) for size in tensors[name].shape]
            blocks[0] = 8 if name == GLOBAL + "k_proj.weight" else blocks[0]
            scale = 2e-3 * 8 ** torch.rand(blocks, generator=generator)
            tensors[name + "_scale_inv"] = scale.bfloat16() if "q_proj" in name else scale
        for name in names:
            rows, columns = tensors[name].shape
            scale = scale_rows(tensors, name, rows).float().repeat_interleave(128, 1)[:, :columns]
            tensors[name] = (tensors[name] / scale).to(torch.float8_e4m3fn)
            real[name] = tensors[name].float() * scale
        counts = [
            len(tensors[f"{at}{x}_proj.weight_scale_inv"]) for at in (GLOBAL, SLIDING) for x in "kv"
        ]
        assert counts == [8, 4, 12, 8]

    shutil.copy(packed / "model.safetensors", plain)
    edit_tensors(packed, quantise)
    edit_tensors(plain, lambda tensors: tensors.update(real))
    return packed, plain


def test_shared_and_ordinary_scales_give_exactly_the_real_weights(mimo):
    ours, plain = map(load_backbone, mimo)
    for kind, expected in zip(ours.layers.kinds, plain.layers.kinds, strict=True):
        for name in ("q_proj", "k_proj", "v_proj", "o_proj"):
            found, wanted = (getattr(x.self_attn, name).weight[...] for x in (kind, expected))
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", [GLOBAL + "k_proj.weight", GLOBAL + "v_proj.weight", EXPERT])
def test_a_device_may_read_a_part_that_cuts_through_blocks(mimo, name):
    packed, plain = (Checkpoint(ModelFiles.open(folder)) for folder in mimo)
    mixer = read_config(ModelFiles.open(mimo[0]).json("config.json")).layers[0].mixer
    name, part = name.removeprefix("model."), (slice(192, 384), slice(100, 200))
    whole = plain.read(name)
    found = fp8.read_floats(packed, name, whole.shape, part, mixer)
    np.testing.assert_array_equal(found, whole[part])


def test_experts_stay_8_bit_and_states_match(mimo):
    model = transformers.AutoModelForCausalLM.from_pretrained(mimo[1], attn_implementation="eager")
    ids = random_tokens(1, 200)
    expected = hidden_states(model, ids)[-1]
    exact, rounded = (load_backbone(mimo[0], precision) for precision in ("float32", "int8"))
    for backbone in (exact, rounded):
        assert backbone.layers.kinds[1].mlp.experts.up_proj.weight.dtype.itemsize == 1
    assert relative_error(exact(ids), expected) < 1e-4
    assert np.median(cosines(rounded(ids), expected)) > 0.995


def test_one_expert_left_out_of_fp8_widens_them_all(mimo, tmp_path):
    def widen(tensors):
        tensors[EXPERT] = tensors[EXPERT].float() * scale_rows(tensors, EXPERT, 256)
        del tensors[EXPERT + "_scale_inv"]

    edit_tensors(shutil.copytree(mimo[0], tmp_path / "mixed"), widen)
    found, expected = (
        load_backbone(folder).layers.kinds[1].mlp.experts.down_proj.weight[...]
        for folder in (tmp_path / "mixed", mimo[1])
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", [EXPERT, GLOBAL + "v_proj.weight", SLIDING + "k_proj.weight"])
@pytest.mark.parametrize("fault", ["missing", "misshapen"])
def test_a_bad_scale_is_refused_by_name(mimo, tmp_path, name, fault):
    def damage(tensors):
        scale = tensors.pop(name + "_scale_inv")
        if fault == "misshapen":
            tensors[name + "_scale_inv"] = scale[1:].clone()

    edit_tensors(shutil.copytree(mimo[0], tmp_path / "bad"), damage)
    with pytest.raises(PrunerError, match=name.removeprefix("model.") + "_scale_inv"):
        load_backbone(tmp_path / "bad")
