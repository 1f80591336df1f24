"""Ways to shorten tool output that need no model."""

import collections
import re
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from jax_pruner.evaluation.ranking import Ranking
from jax_pruner.evaluation.sample import Method, Outcome, Sample
from jax_pruner.lines import count_lines, split_lines
from jax_pruner.scoring.scorer import LineScores
from jax_pruner.trajectories import Trajectory

# Lines are judged in blocks, since each gap costs a marker.
BLOCK_LINES = 8
_WORD = re.compile(r"\w+")
_K1, _B = 1.2, 0.75  # BM25's usual constants.


def queries(trajectory: Trajectory) -> Iterator[tuple[int, str, str]]:
    """For each labelled output, its index, its call's arguments, and the thought before it."""
    labelled, thought = trajectory.labelled, ""
    for index, message in enumerate(trajectory.messages):
        if message.role == "assistant":
            thought = message.text
        elif index in labelled:
            arguments = message.call.arguments.values() if message.call else ()
            yield index, " ".join(map(str, arguments)), thought


def blocks_of(text: str) -> list[str]:
    lines = split_lines(text)
    return ["".join(lines[at : at + BLOCK_LINES]) for at in range(0, len(lines), BLOCK_LINES)]


def best_blocks(scores: Sequence[float] | Float[np.ndarray, "blocks"], text: str) -> LineScores:
    """Line scores under which every output keeps its k best blocks, as retrieval does."""
    ranks = np.argsort(np.argsort(-np.asarray(scores, float), kind="stable"))
    return -ranks.repeat(BLOCK_LINES)[: count_lines(text)].astype(float)


def random(sample: Sample) -> list[LineScores]:
    rng = np.random.default_rng(0)
    sizes = (len(output.labels) for output in sample.outputs)
    return [rng.random(size).repeat(BLOCK_LINES)[:size] for size in sizes]


def head_and_tail(sample: Sample) -> list[LineScores]:
    """As many lines from the start and the end of every output."""
    places = (np.arange(len(output.labels), dtype=float) for output in sample.outputs)
    return [-np.minimum(place, place[::-1]) for place in places]


def bm25(sample: Sample) -> list[LineScores]:
    asked = (f"{call} {thought}" for t in sample.trajectories for _, call, thought in queries(t))
    return [
        best_blocks(_bm25(blocks_of(output.text), query), output.text)
        for output, query in zip(sample.outputs, asked, strict=True)
    ]


def masking(sample: Sample, share: float) -> Method:
    """All but the last N outputs become a marker, with the N that comes nearest to `share`."""
    masked = Ranking(sample, [np.zeros(len(o.labels)) for o in sample.outputs]).under(1)
    whole = [Outcome(np.ones_like(o.labels), int(o.tokens.sum())) for o in sample.outputs]
    starts = [[i for i, o in t.outputs.items() if not o.part] for t in sample.trajectories]
    ages = [
        len(starts[o.run]) - np.searchsorted(starts[o.run], o.message, "right")
        for o in sample.outputs
    ]

    def keeping(last: int) -> list[Outcome]:
        return [(whole if age < last else masked)[n] for n, age in enumerate(ages)]

    points = {
        last: sample.point(keeping(last)) for last in sorted({0, *(int(a) + 1 for a in ages)})
    }
    last = min(points, key=lambda last: abs(points[last][0] - share))
    name = f"Masking all but the last {last}"
    return Method(name, keeping(last), keep_last=last, curve=sorted(points.values()))


def _bm25(texts: list[str], query: str) -> list[float]:
    blocks = [collections.Counter(_WORD.findall(text.lower())) for text in texts]
    terms = set(_WORD.findall(query.lower()))
    found = [sorted(terms.intersection(block)) for block in blocks]
    holders = collections.Counter(term for shared in found for term in shared)
    rarity = {t: np.log(1 + (len(blocks) - n + 0.5) / (n + 0.5)) for t, n in holders.items()}
    usual = max(sum(block.total() for block in blocks) / len(blocks), 1)
    scores: list[float] = []
    for block, shared in zip(blocks, found, strict=True):
        damping = _K1 * (1 - _B + _B * block.total() / usual)
        scores.append(sum(rarity[t] * block[t] * (_K1 + 1) / (block[t] + damping) for t in shared))
    return scores
