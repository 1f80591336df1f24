"""Weights to and from PyTorch formats. PyTorch itself is imported only where a format needs it."""

from .backbones import convert_backbone
from .exporting import export_head
from .importing import import_head, read_head
from .inspection import inspect

__all__ = ["convert_backbone", "export_head", "import_head", "inspect", "read_head"]
