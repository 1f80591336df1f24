"""Labels lines by what the agent went on to do with them. It needs no model."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from jaxtyping import Bool

from jax_pruner.heads import metrics
from jax_pruner.labelling.chats import label_of
from jax_pruner.labelling.corpus import Key, LabelSet
from jax_pruner.labelling.cues import find_cues
from jax_pruner.trajectories import Message

NAME = "hindsight"
# A logistic regression on model-labelled lines; benchmarks/hindsight.py fits it.
_WEIGHTS = {
    "quoted": 1.0,
    "opened": 1.2,
    "named_next": 1.5,
    "number_cited": 1.2,
    "in_later_calls": 0.9,
    "sought": 0.2,
    "in_task": 0.5,
    "outcome": 1.6,
    "definition": 1.7,
    "code": 0.6,
    "comment": -0.8,
    "blank": -2.6,
    "repeated": -1.0,
    "long_output": -5.1,
    "near_evidence": 2.7,
    "in_named_definition": 0.8,
    "evidence_everywhere": -3.3,
}
_ENOUGH = -2.2


def label(corpus: LabelSet, wanted: Collection[Key]) -> tuple[int, dict[str, float]]:
    """Gives how many outputs have labels from elsewhere, and how well hindsight agrees on them."""
    found, given = [], []
    for name, chat, trajectory, unlabelled in corpus:
        new = {index for index in unlabelled if (name, index) in wanted}
        known = {
            index
            for index, output in trajectory.labelled.items()
            if (label_of(chat, output) or {}).get("labelled_by") != NAME
        }
        for index, kept in kept_lines(trajectory.messages, new | known):
            if index in known:
                found.append(kept)
                given.append(trajectory.messages[index].labels)
            elif kept.any():  # A lack of evidence is no reason to keep nothing.
                lines = (np.flatnonzero(kept) + 1).tolist()
                corpus.labels[name, index] = {"kept_lines": lines, "labelled_by": NAME}
    if not found:
        return 0, {}
    return len(found), metrics.agreement(np.concatenate(found), np.concatenate(given))


def kept_lines(
    messages: Sequence[Message], wanted: Collection[int]
) -> Iterator[tuple[int, Bool[np.ndarray, "N"]]]:
    """For each wanted output that the agent answered: the last ones have no hindsight."""
    last_turn = max((i for i, m in enumerate(messages) if m.role == "assistant"), default=0)
    for index, outline, cues in find_cues(messages, {i for i in wanted if i < last_turn}):
        is_certain = (cues["quoted"] + cues["opened"] > 0) & (cues["blank"] == 0)
        is_likely = sum(_WEIGHTS[name] * cue for name, cue in cues.items()) >= _ENOUGH
        yield index, outline.with_headers(is_certain | is_likely)
