"""Whole backbones on a real GPU. The other test folders' setup pins JAX to the CPU, so run:

pytest --confcutdir tests/backbones tests/backbones/test_{gpu,kernels,fp8}.py
"""

import jax
import numpy as np
import pytest

from jax_pruner import load_backbone
from tests.backbones.tiny import FAMILIES, cosines, hidden_states, random_tokens, relative_error

pytestmark = pytest.mark.skipif("jax.default_backend() != 'gpu'", reason="needs a GPU")

LEAST_COSINE = {"bfloat16": 0.9995, "int8": 0.99}


def assert_close(found, expected, precision):
    """Rounding can change a token's experts, so lower precisions are judged by the median."""
    error, cosine = relative_error(found, expected), np.median(cosines(found, expected))
    print(f"worst error {error:.1e}, median cosine {cosine:.6f}")
    assert np.isfinite(error)
    assert error < 1e-4 if precision == "float32" else cosine > LEAST_COSINE[precision]


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("family", FAMILIES)
def test_states_match_and_do_not_depend_on_the_run_or_the_packing(tiny, family, precision):
    folder, model = tiny(family)
    backbone, ids = load_backbone(folder, precision), random_tokens(2, 640)
    assert backbone.platform == "gpu"
    packed = np.repeat([1, 2, 3, 0, 4, 0], [171, 1, 70, 14, 300, 84])
    segments = np.stack([np.ones_like(packed), packed])
    states = np.asarray(backbone(ids, segments))
    parts = [(row, segments[row] == n) for row, n in [(0, 1), (1, 1), (1, 2), (1, 3), (1, 4)]]
    expected = [hidden_states(model, ids[row, own][None])[-1, 0] for row, own in parts]
    found = [states[row, own] for row, own in parts]
    assert_close(np.concatenate(found), np.concatenate(expected), precision)
    assert np.isfinite(states).all()

    for _ in range(5):
        np.testing.assert_array_equal(backbone(ids, segments), states)

    # The last segment starts on the edge of a block. Move it to the start of an empty batch.
    alone = np.zeros((2, *ids.shape), int)
    alone[0, 0, :300], alone[1, 0, :300] = ids[1, packed == 4], 1
    np.testing.assert_array_equal(np.asarray(backbone(*alone))[0, :300], found[-1])


@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3_next", "mimo_v2_flash"])
def test_a_row_run_in_chunks_matches(tiny, family):
    """Chunks are 2,560 tokens here, so the second segment crosses the edge."""
    folder, model = tiny(family)
    ids, segments = random_tokens(1, 4200), np.repeat([1, 2], [1500, 2700])[None]
    expected = [hidden_states(model, part)[-1] for part in np.split(ids, [1500], axis=1)]
    assert_close(load_backbone(folder)(ids, segments), np.concatenate(expected, 1), "float32")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["qwen3_next", "mimo_v2_flash"])
def test_later_turns_continue_earlier_ones(tiny, family, precision):
    folder, model = tiny(family)
    backbone, ids = load_backbone(folder, precision), random_tokens(2, 256)
    whole, done, past = hidden_states(model, ids)[-1], np.zeros(2, int), None
    found, expected = [], []
    for lengths in ([100, 77], [1, 0], [128, 2]):
        turn = np.stack([ids[row, start : start + 128] for row, start in enumerate(done)])
        states, past = backbone.extend(turn, past, lengths)
        for row, length in enumerate(lengths):
            found.append(jax.device_get(states)[row, :length])
            expected.append(whole[row, done[row] : done[row] + length])
        done = done + lengths
    assert_close(np.concatenate(found), np.concatenate(expected), precision)
