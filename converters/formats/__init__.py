"""One module per format of head. Each can `write` a folder, `load` it in PyTorch, and `read` it."""

from . import paper, pretrained, pt2, weights

FORMATS = {module.NAME: module for module in (paper, pretrained, weights, pt2)}
