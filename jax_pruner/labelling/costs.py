"""Tokens and dollars, estimated here so that nothing has to be sent first."""

from typing import NamedTuple, Self

# Anthropic's list prices, in dollars for a million input and output tokens.
PRICES = {
    "claude-haiku-4-5": (1.0, 5.0),
    "claude-sonnet-4-6": (3.0, 15.0),
    "claude-sonnet-5": (2.0, 10.0),
    "claude-sonnet-5-5": (2.0, 10.0),
    "claude-opus-5": (5.0, 25.0),
    "claude-opus-5-5": (4.0, 20.0),
}
Price = tuple[float, float]

_BYTES_A_TOKEN = 2.5  # Numbered code in JSON is dense.
_REPLY_TOKENS = 1000  # Most of them thinking.
_USUAL_RATIO = (1.0, 5.0)


class Tokens(NamedTuple):
    read: int = 0
    written: int = 0

    @classmethod
    def expected(cls, *prompt: str) -> Self:
        return cls(round(sum(len(t.encode()) for t in prompt) / _BYTES_A_TOKEN), _REPLY_TOKENS)

    def plus(self, other: Self) -> Self:
        return type(self)(self.read + other.read, self.written + other.written)

    def cost(self, price: Price | None) -> float:
        """Without a price, in units that are only good for comparing."""
        for_read, for_written = price or _USUAL_RATIO
        return (self.read * for_read + self.written * for_written) / 1e6

    def describe(self, price: Price | None) -> str:
        cost = f"${self.cost(price):,.2f}" if price else "at an unknown price (see --price)"
        return f"{self.read:,} input and {self.written:,} output tokens, {cost}"
