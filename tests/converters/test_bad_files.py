"""Each fault gets one line that names it, and leaves nothing behind."""

import json
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
import torch
from jax_pruner.converters import layout
from jax_pruner.converters.formats import FORMATS

from tests.converters.heads import (
    convert,
    edit_json,
    files_in,
    paper_state,
    refusal,
    save_paper_head,
    truncate,
)

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def refused(tmp_path, tiny_backbone):
    def attempt(source):
        before = set(tmp_path.iterdir())
        message = refusal("import", source, tmp_path / "new/out", "--backbone", tiny_backbone)
        assert set(tmp_path.iterdir()) == before
        return message

    return attempt


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (truncate, "is truncated or damaged"),
        (lambda path: path.write_bytes(b""), "is truncated or damaged"),
        (lambda path: path.write_text("<html>Not found</html>"), "is truncated or damaged"),
        (lambda path: path.write_text(LFS_POINTER), "git lfs pull"),
        (lambda path: path.rename(path.with_name("weights.bin")), " has n"),
    ],
)
def test_damaged_weights(to, damage, cause, exported, refused, tmp_path):
    source = shutil.copytree(exported("last", to), tmp_path / "source")
    damage(source / FORMATS[to].FILE)
    message = refused(source)
    assert cause in message and FORMATS[to].FILE in message


@pytest.mark.parametrize("to", FORMATS)
def test_damaged_config(to, exported, refused, tmp_path):
    source = shutil.copytree(exported("last", to), tmp_path / "source")
    (config,) = source.glob("*config.json")
    whole = config.read_text()
    edit_json(config, lambda values: values["jax_pruner"].update(version=99))
    assert f"{config.name} has format version 99" in refused(source)
    config.write_text(whole)
    edit_json(config, lambda values: values["jax_pruner"]["reads"]["backbone"].update(width=64))
    assert "has width 32, but" in refused(source)
    truncate(config)
    assert f"{config.name} is not valid JSON" in refused(source)


def renamed(state):
    state["compression_head.3.weight"] = state.pop("compression_head.4.weight")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: state.pop("size_embedding.weight"), "lacks tensors: size_embedding.weight"),
        (renamed, "compression_head.4.weight; it has unknown ones: compression_head.3.weight"),
        (lambda state: state.update({"crf\n": torch.ones(1)}), r"unknown tensors: 'crf\n'"),
        (lambda state: state.update(epoch=3), "not a flat state dict: no tensor at epoch"),
        (lambda state: state["compression_head.1.bias"].fill_(np.nan), "1.bias holds values that"),
        (
            lambda state: state.update({"compression_head.7.weight": torch.ones(32, 1)}),
            "7.weight has shape (32, 1), but a head of width 32 needs (1, 32)",
        ),
        (
            lambda state: state.update({"compression_head.7.bias": torch.ones(1).char()}),
            "7.bias holds int8",
        ),
    ],
)
def test_wrong_tensors(change, cause, refused, tmp_path):
    change(state := paper_state())
    assert cause in refused(save_paper_head(tmp_path / "paper", state))


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("mean", None, "lacks tensors: mean"),
        ("mean", np.ones(()), "a head of width 1 needs"),
        ("hint_mean", np.ones(50), "hint_mean has shape (50,), but a head of width 32 needs (51,)"),
        ("members.logit.weight", np.ones((3, 96, 1)), "needs (3, 1, 96)"),
        ("members.mixers.4.mix.bias", np.ones((3, 96)), "unknown tensors: members.mixers.4.mix"),
    ],
)
def test_wrong_tensors_of_a_line_head(name, tensor, cause, exported, refused, tmp_path):
    source = shutil.copytree(exported("line", "safetensors"), tmp_path / "source")
    tensors = safetensors.numpy.load_file(path := source / "model.safetensors") | {name: tensor}
    safetensors.numpy.save_file({key: x for key, x in tensors.items() if x is not None}, path)
    assert cause in refused(source)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden_dim": 2048}, "hidden_dim is 2048, but best_model.pt has width 32"),
        ({"n_size_buckets": 4}, "n_size_buckets is 4"),
        ({"compression_head_type": "crf"}, "compression_head_type is 'crf'"),
        ({"use_size_emb": None}, "unknown tensors: size_embedding.weight"),
        ({"use_size_emb": "false"}, "use_size_emb is 'false'"),
    ],
)
def test_a_config_that_does_not_fit(changes, cause, refused, tmp_path):
    assert cause in refused(save_paper_head(tmp_path / "paper", **changes))


def test_a_head_for_a_wider_backbone(refused, tiny_backbone, tmp_path):
    message = refused(save_paper_head(tmp_path / "paper", paper_state(48), hidden_dim=48))
    assert message.endswith(f"has width 48, but {tiny_backbone} has width 32")


def test_things_that_are_not_heads(refused, tiny_backbone, tmp_path):
    assert "is not a head: its config.json describes something else" in refused(tiny_backbone)
    assert "is neither a folder nor" in refused(tmp_path / "absent")
    safetensors.numpy.save_file({"x": np.ones(1)}, tmp_path / "x.safetensors")
    assert "does not say what it reads" in refused(tmp_path / "x.safetensors")
    (paper := save_paper_head(tmp_path / "paper")).joinpath("model_config.json").rename(
        paper / "config.json"
    )
    assert "has no model_config.json" in refused(paper)


def test_unknown_tensors_are_left_out_only_on_request(tiny_backbone, tmp_path):
    extras = {f"fusion.{number}": torch.ones(2) for number in range(20)}
    paper = save_paper_head(tmp_path / "paper", paper_state() | extras)
    command = ("import", paper, tmp_path / "out", "--backbone", tiny_backbone)
    assert "and 8 more; `jax-pruner convert import --ignore-unknown`" in refusal(*command)
    printed = convert(*command, "--ignore-unknown")
    assert all(f"Ignored tensor {name}\n" in printed for name in extras)


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickles_run_no_code(exported, refused, tmp_path):
    trap = MakesFile(tmp_path / "ran")
    paper = save_paper_head(tmp_path / "paper", paper_state() | {"trap": trap})
    assert "holds Python objects besides tensors" in refused(paper)

    with (
        zipfile.ZipFile(exported("last", "pt2") / "head.pt2") as sound,
        zipfile.ZipFile(tmp_path / "trap.pt2", "w") as archive,
    ):
        for name in sound.namelist():
            data = sound.read(name)
            if name.endswith("model_weights_config.json"):
                data = data.replace(b'"use_pickle": false', b'"use_pickle": true')
            elif "/weight_" in name:
                data = (paper / "best_model.pt").read_bytes()
            archive.writestr(name, data)
    assert "is not a plain tensor" in refused(tmp_path / "trap.pt2")
    assert not trap.path.exists()


@pytest.mark.parametrize(("name", "square"), [("middle", "second"), ("line", "members.hidden")])
def test_a_wrong_export_fails_its_own_check(name, square, heads, tmp_path):
    sound, key = layout.to_torch, f"{square}.weight"

    def forgets_to_transpose(head):
        return (tensors := sound(head)) | {key: tensors[key].mT.copy()}

    with mock.patch("jax_pruner.converters.exporting.layout", wraps=layout) as patched:
        patched.to_torch = forgets_to_transpose
        message = refusal("export", heads[name], tmp_path / "out", "--to", "safetensors")
    assert "nothing was written" in message and "differ from Flax's" in message
    assert not any(tmp_path.iterdir())


def test_weights_that_overflow_float16(heads, tmp_path):
    head = shutil.copytree(heads["plain"], tmp_path / "head")
    tensors = safetensors.numpy.load_file(head / "head.safetensors")
    tensors["first.kernel"][0, 0] = 1e6
    safetensors.numpy.save_file(tensors, head / "head.safetensors")
    options = ("--to", "safetensors", "--dtype", "float16")
    assert "try float32" in refusal("export", head, tmp_path / "out", *options)


def test_without_torch(heads, exported, tmp_path):
    pt2 = exported("last", "pt2")
    with mock.patch.dict("sys.modules", torch=None):
        message = refusal("export", heads["last"], tmp_path / "out", "--to", "pt2")
        convert("import", pt2, tmp_path / "back")
    assert message.endswith("needs torch: pip install 'jax-pruner[convert]'")


def test_nothing_is_overwritten_unasked(heads, exported, tmp_path):
    out = shutil.copytree(exported("last", "swe-pruner-pro"), tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    before = files_in(out)
    command = ("export", heads["middle"], out, "--to")
    assert "pass --overwrite" in refusal(*command, "safetensors")
    assert "wrongly" in refusal(*command, "swe-pruner-pro", "--overwrite")
    assert "overlaps the source" in refusal("import", out, out, "--overwrite")
    own_weights = (heads["last"], heads["last"] / "head.safetensors", "--to", "safetensors")
    assert "overlaps the source" in refusal("export", *own_weights, "--overwrite")
    assert "is a file" in refusal("import", heads["last"], out / "notes.txt", "--overwrite")
    assert "is not on this machine" in refusal("import", heads["last"], "bucket://head")
    assert files_in(out) == before and len(list(out.iterdir())) == 3

    convert(*command, "safetensors", "--overwrite")
    assert files_in(out).keys() == {*files_in(exported("middle", "safetensors")), "notes.txt"}
    assert json.loads(convert("inspect", out, "--json"))["layers"] == {"2": "rms"}


@pytest.mark.parametrize("failing", range(4))
def test_an_interrupted_overwrite_restores_the_old_files(failing, heads, tmp_path):
    out = shutil.copytree(heads["last"], tmp_path / "out")
    rename, calls = Path.rename, iter(range(100))

    def flaky(path, target):
        if next(calls) == failing:
            raise OSError("disk gone")
        return rename(path, target)

    with mock.patch.object(Path, "rename", flaky):
        assert "disk gone" in refusal("import", heads["middle"], out, "--overwrite")
    assert files_in(out) == files_in(heads["last"])
