"""What a server takes on."""

from dataclasses import dataclass

MIB = 2**20


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 32 * MIB
    queue: int = 64  # Requests with outputs that are being scored, or wait to be.
    result_bytes: int = 256 * MIB
    prefix_bytes: int = 4096 * MIB  # On the device; only the `history` window rule uses any.
    bodies_at_once: int = 16  # All requests in progress may hold this many full-size bodies.
    body_seconds: float = 60
    output_lines: int = 2**17  # A longer output stays whole.


class Busy(Exception):
    """The queue is full."""
