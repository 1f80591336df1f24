"""Weights to and from PyTorch formats. PyTorch itself is imported only where a format needs it."""

from jax_pruner.converters.backbones import convert_backbone
from jax_pruner.converters.exporting import export_head
from jax_pruner.converters.importing import import_head, read_head
from jax_pruner.converters.inspection import inspect

__all__ = ["convert_backbone", "export_head", "import_head", "inspect", "read_head"]
