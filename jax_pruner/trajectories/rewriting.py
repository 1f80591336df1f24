"""Puts new text in place of old, leaving the rest of a document exactly as it was."""

import copy
import functools
import json
import operator
from collections.abc import Mapping
from typing import Any

from jax_pruner.trajectories.model import JsonPath
from jax_pruner.trajectories.records import Record


def rewrite_source(record: Record, texts: Mapping[JsonPath, str]) -> str:
    """The record's JSON with only these string literals changed."""
    edits = [(_at(record.document, path).span, text) for path, text in texts.items()]
    parts, done = [], 0
    for (start, end), text in sorted(edits):
        literal = json.dumps(text, ensure_ascii=record.source[start:end].isascii())
        # A lone surrogate can be written only as an escape.
        parts += [record.source[done:start], literal.encode(errors="backslashreplace").decode()]
        done = end
    return "".join([*parts, record.source[done:]])


def rewrite_document(document: Any, texts: Mapping[JsonPath, str]) -> Any:
    """A copy of the document with these strings changed."""
    document = copy.deepcopy(document)
    for path, text in texts.items():
        # Copied again, since one object may stand at several places in a Python document.
        parent = document
        for key in path[:-1]:
            parent[key] = copy.copy(parent[key])
            parent = parent[key]
        parent[path[-1]] = text
    return document


def _at(document: Any, path: JsonPath) -> Any:
    return functools.reduce(operator.getitem, path, document)
