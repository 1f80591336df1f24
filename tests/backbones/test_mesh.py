"""Many simulated devices, and two real processes, against one device."""

import json
from dataclasses import replace

import numpy as np
import pytest

from jax_pruner import PrunerError, load_backbone
from jax_pruner.backbones import placement
from jax_pruner.backbones.accelerators import CHIPS, Slice
from jax_pruner.backbones.loading import describe
from jax_pruner.backbones.planning import plan
from jax_pruner.hub import ModelFiles
from jax_pruner.training.features import FeatureStore
from tests import helpers
from tests.backbones.tiny import cosines, hidden_states, random_tokens, relative_error, save_tiny

ON_DEVICES = "tests.backbones.on_devices"
JOBS = [
    ("qwen3_next", "float32", [2, 2, 2], "call"),
    ("mimo_v2_flash", "float32", [1, 4, 2], "extend"),
    ("qwen3_moe", "float32", None, "call"),
    ("llama", "int8", [4, 1, 2], "call"),
]
IDS = random_tokens(3, 200)  # Fewer rows than any of the meshes runs at once.
SEGMENTS = np.stack([np.repeat([1, 2], [split, 200 - split]) for split in (200, 70, 128)])


@pytest.fixture(scope="module")
def on_eight(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    np.savez(folder / "inputs.npz", ids=IDS, segments=SEGMENTS)
    jobs = [json.dumps([str(tiny(family)[0]), *rest]) for family, *rest in JOBS]
    helpers.finish(helpers.start("prefill", folder, *jobs, devices=8, module=ON_DEVICES))
    return {job[0]: np.load(folder / f"{number}.npy") for number, job in enumerate(JOBS)}


@pytest.mark.parametrize("family", ["qwen3_next", "qwen3_moe"])
def test_eight_devices_equal_one(tiny, on_eight, family):
    assert relative_error(on_eight[family], load_backbone(tiny(family)[0])(IDS, SEGMENTS)) < 1e-4


def test_turns_carry_over_on_a_mesh(tiny, on_eight):
    expected = hidden_states(tiny("mimo_v2_flash")[1], IDS)[-1]
    assert relative_error(on_eight["mimo_v2_flash"], expected) < 1e-4


def test_a_mesh_changes_no_int8_rounding(tiny, on_eight):
    """Rounding to int8 in any other way would leave errors of about 1e-4."""
    alone = load_backbone(tiny("llama")[0], "int8")(IDS, SEGMENTS)
    assert np.median(1 - cosines(on_eight["llama"], np.asarray(alone, np.float64))) < 1e-6


def test_a_mesh_that_cuts_a_head_is_refused(tiny):
    class Mesh:
        axis_names, shape = ("data", "expert", "tensor"), {"data": 1, "expert": 1, "tensor": 4}

    with pytest.raises(PrunerError, match="tensor must divide"):
        placement.check_mesh(Mesh, describe(ModelFiles.open(tiny("llama")[0]), "float32"))


def test_two_hosts_share_a_backbone_that_fits_on_neither(tmp_path):
    """`extract`, with no flags: each host reads its half of the experts, and they act as one."""
    backbone = helpers.save_tiny_backbone(tmp_path / "backbone")  # For its tokenizer.
    sizes = {"vocab_size": 512, "num_hidden_layers": 1, "num_experts": 16, "mlp_only_layers": []}
    save_tiny(backbone, "qwen3_moe", moe_intermediate_size=1024, num_key_value_heads=1, **sizes)
    corpus = helpers.write_jsonl(tmp_path / "corpus.jsonl", [helpers.labelled_trajectory(0)])
    options = ["extract", corpus, "--backbone", backbone, "--precision", "float32", "-o"]
    assert helpers.run(*options, tmp_path / "alone").returncode == 0

    outline, no_room = (
        describe(ModelFiles.open(backbone), "float32"),
        replace(CHIPS["v5p"], memory=1),
    )
    least = [plan(outline, Slice(no_room, chips, 2, "cpu")) for chips in (2, 4)]
    between = sum(sum(option.memory) for option in least) / 2 / least[0].usable
    arguments = ["command", int(2 * between), *options, tmp_path / "shared"]
    hosts = helpers.start_hosts(*arguments, module=ON_DEVICES)

    for host, (output, _) in enumerate(helpers.finish(*hosts)):
        names = json.loads(output.splitlines()[-1])
        experts = {int(name.split(".")[4]) for name in names if ".experts." in name}
        assert experts == set(range(8 * host, 8 * host + 8))
    alone, shared = FeatureStore(tmp_path / "alone"), FeatureStore(tmp_path / "shared")
    assert len(shared) == len(alone) == 3
    for index in range(3):
        assert relative_error(shared[index].states, alone[index].states) < 1e-3  # In float16.
