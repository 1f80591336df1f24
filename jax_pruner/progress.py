"""Progress bars on standard error."""

import sys

from tqdm import tqdm


def progress_bar(title: str, total: int | None, unit: str, initial: int = 0) -> tqdm:
    """Redrawn often on a terminal, and twice a minute in a log."""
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
