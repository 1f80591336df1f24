"""Progress bars on standard error, and counts as messages give them."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(title: str, total: int | None, unit: str, initial: int = 0) -> "tqdm":
    """Redrawn often on a terminal, and twice a minute in a log."""
    from tqdm import tqdm  # `--help` imports this module.

    return tqdm(
        desc=title,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=unit == "B",
        smoothing=0,
        miniters=0,
        leave=False,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        delay=0 if sys.stderr.isatty() else 30,
    )


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"
