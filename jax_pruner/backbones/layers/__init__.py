"""Flax NNX layers, shared by all families and named as in their checkpoints."""
