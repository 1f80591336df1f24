"""The largest document that is read. Both limits are far above what agents write."""

from typing import Any

from jax_pruner.errors import PrunerError

MAX_CHARS = 64 * 2**20
MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


def check_size(chars: int, place: str) -> None:
    if chars > MAX_CHARS:
        raise PrunerError(
            f"{place}: the trajectory that starts here is over the limit of {MAX_CHARS >> 20} MiB"
        )


def is_too_deep(document: Any) -> bool:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is not str and isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True
