"""The PyTorch side. Exports carry these files, and all that they import, to places without JAX."""
