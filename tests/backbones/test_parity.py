"""Hidden states against transformers', from checkpoints on disk."""

import textwrap
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import transformers

from jax_pruner import PrunerError, load_backbone
from tests.backbones.tiny import (
    FAMILIES,
    cosines,
    edit_config,
    hidden_states,
    random_tokens,
    relative_error,
    save_tiny,
)

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
STATEFUL = ["qwen3_next", "mimo_v2_flash"]


@jax.jit
def every_layer(backbone, token_ids, segment_ids):
    return backbone.read(token_ids, segment_ids, range(1, backbone.depth + 1))


def as_read(model, token_ids):
    states = hidden_states(model, token_ids)[1:]
    mean_square = np.mean(states[:-1] ** 2, axis=-1, keepdims=True)
    states[:-1] /= np.sqrt(mean_square + model.config.rms_norm_eps)
    return states


def assert_segments_match(states, model, token_ids, segment_ids):
    for row, segments in enumerate(segment_ids):
        for segment in set(segments) - {0}:
            own = segments == segment
            expected = as_read(model, token_ids[row, own][None])[:, 0]
            assert relative_error(np.asarray(states)[:, row, own], expected) < 1e-4, (row, segment)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_layer_matches_whole_or_packed(tiny, family):
    folder, model = tiny(family)
    ids = random_tokens(2, 450)
    packed = np.repeat([1, 2, 3, 0, 4, 5, 0], [171, 1, 2, 9, 200, 50, 17])
    segments = np.stack([np.ones_like(packed), packed])
    states = every_layer(load_backbone(folder), ids, segments)
    assert_segments_match(states, model, ids, segments)
    assert np.isfinite(states).all()


@pytest.mark.parametrize("family", [*STATEFUL, "qwen3_moe"])
def test_a_row_run_in_chunks_matches(tiny, family):
    """Chunks are 1,536 tokens here: one row crosses the edge, and the other pads up to it."""
    folder, model = tiny(family)
    ids = random_tokens(2, 2100)
    segments = np.stack([np.repeat([1, 2], [300, 1800]), np.repeat([1, 0, 2], [1400, 136, 564])])
    assert_segments_match(every_layer(load_backbone(folder), ids, segments), model, ids, segments)


@pytest.mark.parametrize("family", STATEFUL)
def test_later_turns_continue_earlier_ones(tiny, family):
    folder, model = tiny(family)
    backbone, ids = load_backbone(folder), random_tokens(2, 400)
    expected = hidden_states(model, ids)[-1]
    done, past = np.zeros(2, int), None
    for lengths in ([128, 77], [1, 0], [100, 2], [35, 128]):
        turn = np.stack([ids[row, start : start + 128] for row, start in enumerate(done)])
        (states, later), again = (backbone.extend(turn, past, lengths) for _ in range(2))
        np.testing.assert_array_equal(states, again[0])
        for row in np.flatnonzero(lengths):
            wanted = expected[row, done[row] : done[row] + lengths[row]]
            assert relative_error(states[row, : lengths[row]], wanted) < 1e-4
        done, past = done + lengths, later
    with pytest.raises(PrunerError, match="context is 8,192"):
        backbone.extend(random_tokens(2, 8000), past)


def test_an_id_outside_the_vocabulary_is_not_taken_for_another(tiny):
    ids = random_tokens(1, 200)
    ids[0, -1] = 256
    assert np.isnan(load_backbone(tiny("qwen2")[0], layer=1)(ids)[0, -1]).all()


def test_stops_at_any_layer_without_reading_those_above(tmp_path):
    model = save_tiny(tmp_path, "qwen2", shard_size="50KB")
    ids = random_tokens(1, 200)
    expected = hidden_states(model, ids)
    assert relative_error(load_backbone(tmp_path)(ids), expected[3]) < 1e-4
    for shard in tmp_path.glob("*.safetensors"):
        if b"layers.2.mlp" in (content := shard.read_bytes()) and b"layers.1." not in content:
            shard.unlink()
    with pytest.raises(PrunerError, match="has no model-"):
        load_backbone(tmp_path)
    for layer in (1, 2):
        assert relative_error(load_backbone(tmp_path, layer=layer)(ids), expected[layer]) < 1e-4


_ORIGINAL = {"original_max_position_embeddings": 128}


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "linear", "factor": 4.0},
        {"rope_type": "dynamic", "factor": 2.0},
        {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1, "high_freq_factor": 4}
        | _ORIGINAL,
        {"rope_type": "yarn", "factor": 4.0} | _ORIGINAL,
        {"rope_type": "yarn", "factor": 4.0, "beta_fast": 8, "beta_slow": 2, "truncate": False}
        | {"attention_factor": 1.3}
        | _ORIGINAL,
    ],
    ids=lambda rope: rope["rope_type"],
)
def test_rope_rules_in_both_spellings(tmp_path, rope):
    settings = {"num_hidden_layers": 1, "max_position_embeddings": 512}
    model = save_tiny(tmp_path, "llama", rope_parameters=rope | {"rope_theta": 500.0}, **settings)
    backbone, ids = load_backbone(tmp_path), random_tokens(1, 250)
    assert relative_error(backbone(ids), hidden_states(model, ids)[-1]) < 1e-4

    old = {key.replace("rope_type", "type"): value for key, value in rope.items()}
    edit_config(tmp_path, drop=["rope_parameters"], rope_scaling=old, rope_theta=500)
    assert load_backbone(tmp_path).config == backbone.config


@pytest.mark.parametrize(
    ("family", "precision", "least"),
    [("qwen3_next", "int8", 0.99), ("mimo_v2_flash", "bfloat16", 0.9995)],
)
def test_lower_precisions_stay_close(tiny, family, precision, least):
    folder, model = tiny(family)
    ids = random_tokens(1, 256)
    states = load_backbone(folder, precision)(ids)
    assert np.median(cosines(states, hidden_states(model, ids)[-1])) > least


@pytest.fixture(scope="module")
def smol():
    """Real text, and the real model's states for it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL, revision=SMOL_REVISION)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        SMOL, revision=SMOL_REVISION, dtype=torch.float32
    )
    text = "<|im_start|>user\n" + Path(textwrap.__file__).read_text()
    ids = np.array([tokenizer.encode(text[:5000])[:384]])
    return ids, hidden_states(model, ids)[-1]


def test_smollm2_in_float32(smol):
    ids, expected = smol
    assert relative_error(load_backbone(SMOL, revision=SMOL_REVISION)(ids), expected) < 1e-4


def test_smollm2_at_int8_is_close_and_the_same_wherever_a_segment_lies(smol):
    ids, expected = smol
    backbone = load_backbone(SMOL, "int8", revision=SMOL_REVISION)
    other = ids[:, ::-1][:, :128]
    alone = backbone(np.c_[ids, other], np.repeat([1, 0], [384, 128])[None])[:, :384]
    assert np.median(cosines(alone, expected)) >= 0.995

    packed = backbone(np.c_[other, ids], np.repeat([1, 0, 2], [100, 28, 384])[None])
    np.testing.assert_array_equal(packed[:, 128:], alone)
