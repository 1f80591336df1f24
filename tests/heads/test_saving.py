import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from jax_pruner import Pruner, PrunerError
from jax_pruner.heads.manifest import MANIFEST, WEIGHTS
from jax_pruner.heads.saving import load_head, save_head
from tests import helpers


@pytest.fixture
def folder(tiny_head, tmp_path):
    for name in (MANIFEST, WEIGHTS):
        shutil.copy(tiny_head / name, tmp_path)
    return tmp_path


def test_saving_again_gives_the_same_bytes(folder):
    save_head(folder / "again", *load_head(folder))
    for name in (MANIFEST, WEIGHTS):
        assert (folder / "again" / name).read_bytes() == (folder / name).read_bytes()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda tensors: tensors.pop("first.bias"), "lacks tensors: first.bias"),
        (lambda tensors: tensors.update(third=np.zeros(1)), "unexpected tensors: third"),
        (lambda tensors: tensors.update(mean=np.zeros(7)), r"mean has shape \(7,\), not \(32,\)"),
    ],
)
def test_wrong_tensors_are_refused_by_name(folder, damage, cause):
    tensors = safetensors.numpy.load((folder / WEIGHTS).read_bytes())
    damage(tensors)
    (folder / WEIGHTS).write_bytes(safetensors.numpy.save(tensors))
    with pytest.raises(PrunerError, match=cause):
        load_head(folder)


@pytest.mark.parametrize("name", [MANIFEST, WEIGHTS])
def test_truncated_and_missing_files_are_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-40])
    with pytest.raises(PrunerError, match=name):
        load_head(folder)
    (folder / name).unlink()
    with pytest.raises(PrunerError, match=name):
        load_head(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    manifest = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(manifest | {"version": 99}))
    with pytest.raises(PrunerError, match=r"version 99.*upgrade"):
        load_head(folder)


def test_a_copy_of_the_backbone_is_accepted_and_another_model_is_not(tiny_head, tmp_path):
    copy = helpers.save_tiny_backbone(tmp_path / "copy")
    assert Pruner.from_pretrained(tiny_head, backbone=str(copy)).manifest.reads.layers == {2: "rms"}
    other = helpers.save_tiny_backbone(tmp_path / "other", seed=1)
    with pytest.raises(PrunerError, match=r"not the backbone that was trained on.*fingerprint"):
        Pruner.from_pretrained(tiny_head, backbone=str(other))
