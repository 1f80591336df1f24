"""Labels lines with the `light` head, which sees what the agent went on to do."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from jaxtyping import Bool

from jax_pruner.heads import metrics
from jax_pruner.labelling.chats import label_of
from jax_pruner.labelling.corpus import Key, LabelSet
from jax_pruner.policy.guards.structure import needed_lines, spread
from jax_pruner.policy.guards.usage import used_lines
from jax_pruner.policy.reasons import Reason
from jax_pruner.scoring.scorer import LinesOnly, NoStates, Scorer
from jax_pruner.trajectories import Message

NAME = "hindsight"
_THRESHOLD = 0.8  # Pruning keeps a line when in doubt, but a label should be as often right as not.


def load_scorer() -> Scorer:
    from jax_pruner import hosts
    from jax_pruner.heads.saving import open_head

    hosts.cache_compilations()
    return Scorer(LinesOnly(), NoStates(), open_head("light")[0])


def label(chats: LabelSet, wanted: Collection[Key]) -> tuple[int, dict[str, float]]:
    """Gives how many outputs have labels from elsewhere, and how well hindsight agrees on them."""
    scorer, found, given = load_scorer(), [], []
    for name, chat, trajectory, unlabelled in chats:
        new = {index for index in unlabelled if (name, index) in wanted}
        known = {
            index
            for index, output in trajectory.labelled.items()
            if (label_of(chat, output) or {}).get("labelled_by") != NAME
        }
        for index, kept in kept_lines(scorer, trajectory.messages, new | known):
            if index in known:
                found.append(kept)
                given.append(trajectory.messages[index].labels)
            elif kept.any():  # A lack of evidence is no reason to keep nothing.
                lines = (np.flatnonzero(kept) + 1).tolist()
                chats.labels[name, index] = {"kept_lines": lines, "labelled_by": NAME}
    if not found:
        return 0, {}
    return len(found), metrics.agreement(np.concatenate(found), np.concatenate(given))


def kept_lines(
    scorer: Scorer, messages: Sequence[Message], wanted: Collection[int]
) -> Iterator[tuple[int, Bool[np.ndarray, "N"]]]:
    """For each wanted output that the agent answered: the last ones have no hindsight."""
    last_turn = max((i for i, m in enumerate(messages) if m.role == "assistant"), default=0)
    answered = sorted(index for index in wanted if index < last_turn)
    request = scorer.request(messages, answered, hindsight=True)
    (scores,) = scorer.score([request], past_too=True)
    for index, used in used_lines(messages, scores).items():
        with_hindsight, past_only = scores[index]
        # If later turns say too little to move the scores, only the lines that they use are known.
        is_informed = (with_hindsight != past_only).any()
        values = np.where(used == Reason.USED, 1, with_hindsight * is_informed)
        yield index, spread(values, needed_lines(messages[index].text)) >= _THRESHOLD
