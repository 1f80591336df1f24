"""Samples with made-up scores, which need no model."""

import json

import numpy as np

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.evaluation.sample import Sample
from jax_pruner.hub import ModelFiles
from jax_pruner.trajectories import read_trajectory
from tests import helpers


def sample_of(rows, backbone):
    tokenizer = Tokenizer(ModelFiles.open(backbone).json("tokenizer.json"))
    return Sample.measure([read_trajectory(row) for row in rows], tokenizer)


def noisy_scores(sample, noise=0.3):
    rng = np.random.default_rng(0)
    return [rng.normal(0.3 + 0.4 * o.labels, noise).clip(0, 1) for o in sample.outputs]


def figures(*arguments):
    result = helpers.run(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
