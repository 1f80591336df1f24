"""Gives tool outputs their `kept_lines`, from hindsight or from a language model. No JAX."""
