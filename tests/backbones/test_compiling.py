import jax
import numpy as np

from jax_pruner import load_backbone


def test_a_backbone_runs_inside_the_callers_own_jit(tiny_backbone):
    backbone, ids = load_backbone(tiny_backbone), np.arange(200)[None]
    expected = backbone(ids)
    np.testing.assert_allclose(jax.jit(lambda ids: backbone(ids))(ids), expected, atol=1e-4)
    np.testing.assert_allclose(jax.jit(lambda: backbone(ids))(), expected, atol=1e-4)
