"""The costly operations, each as one function that picks the implementation for the device.

Each operation is a folder with a `cpu`, `gpu` and `tpu` module. Only the one in use is imported,
so a CPU loads neither Pallas nor Triton.
"""

import importlib.util
from types import ModuleType
from typing import Any

from jax_pruner.errors import PrunerError


def implementation(operation: str, platform: str) -> ModuleType:
    return importlib.import_module(f"{operation}.{platform}")


def kernel_platform(device: Any) -> str:
    """The CPU's kernels are plain JAX, so they also serve devices with no kernels of their own."""
    if device.platform == "gpu":
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        if not major.isdigit() or int(major) < 8:
            return "cpu"
        if importlib.util.find_spec("jax_triton") is None:
            raise PrunerError("a GPU needs jax-triton: install it, or set JAX_PLATFORMS=cpu")
        return "gpu"
    return "tpu" if device.platform == "tpu" else "cpu"
