import pytest

from jax_pruner import PrunerError
from jax_pruner.heads.manifest import PACKAGED_HEADS, Manifest
from jax_pruner.training.config import RunConfig
from tests.helpers import ROOT


@pytest.mark.parametrize(("name", "preset"), [("default", "smollm2-135m"), ("light", "light")])
def test_each_packaged_head_agrees_with_its_preset(name, preset):
    manifest = Manifest.of_folder(PACKAGED_HEADS[name])
    config = RunConfig.load(str(ROOT / f"configs/{preset}.yaml"))
    assert config.state_spec(manifest.reads.backbone) == manifest.reads
    halves = 2 if name == "default" else 1  # The default also has the light head's members.
    members = {"members": halves * config.head.members}
    assert config.head.model_copy(update=members) == manifest.architecture
    assert config.training.model_dump() == manifest.training["settings"]


@pytest.mark.parametrize("name", ["qwen3-coder-next", "mimo-v2-flash"])
def test_the_papers_presets_hold_its_recipe(name):
    config = RunConfig.load(str(ROOT / f"configs/{name}.yaml"))
    assert (config.layers, config.window.rule, config.window.max_tokens) == ([48], "history", 16384)
    assert (config.training.learning_rate, config.training.final_learning_rate) == (3e-5, 1.5e-5)
    assert (config.training.target_recall, config.head.standardise) == (None, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("training: {learning_rat: 1}", "did you mean 'learning_rate'"),
        ("window: {Max_Tokens: 1}", "did you mean 'max_tokens'"),
        ("epochs: 3", "it belongs under 'training'"),
        ("training: {loss: hinge}", "training.loss"),
        ("training: {dropout: 1}", "training.dropout"),
        ("a: [", "not valid YAML"),
        ("", "holds no settings"),
        ("- 1", "dictionary"),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(PrunerError, match=cause):
        RunConfig.load(str(path))


def test_a_file_saved_on_windows_and_a_bare_exponent_are_read(tmp_path):
    (path := tmp_path / "config.yaml").write_bytes(
        b"\xef\xbb\xbftraining:\r\n  learning_rate: 3e-5\r\n  loss: BCE\r\n"
    )
    training = RunConfig.load(str(path), epochs=7).training
    assert (training.learning_rate, training.epochs, training.loss) == (3e-5, 7, "bce")
