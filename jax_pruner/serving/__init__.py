"""`jax-pruner serve`: the paper's /prune server, and a proxy that prunes an agent's requests."""
