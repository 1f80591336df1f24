"""From messages to tokens and line ids, the same way for training and for pruning. No JAX."""
