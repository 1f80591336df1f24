"""Tool outputs whose fate under the tiny head is known, and a check of pruned text."""

import random
import re

from jax_pruner.lines import split_lines
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.scores import measure_outputs
from jax_pruner.trajectories import Message
from tests import helpers

MARKER = re.compile(r"\(filtered (\d+) lines(?:: (\d+)-(\d+))?\)(?:\r?\n)?")


def lines_of(words, count, seed=0):
    rng = random.Random(seed)
    return "".join(" ".join(rng.choices(words, k=8)) + "\n" for _ in range(count))


def noise(count, seed=0):
    return lines_of(helpers.NOISE, count, seed)


def signal(count, seed=0):
    return lines_of(helpers.SIGNAL, count, seed)


def chat(*outputs):
    turns = [helpers.turn(text, f"cat part{n}", f"c{n}") for n, text in enumerate(outputs)]
    return [{"role": "user", "content": "Find the needle."}, *(m for turn in turns for m in turn)]


def outputs_in(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def by_scores(policy, text, scores, tokenizer):
    """One output, pruned by these line scores."""
    output = measure_outputs([Message("tool", text)], [0], tokenizer)[0]
    return Editor(policy, tokenizer).edit_output(text, output._replace(modes=scores[None]))


def kept_lines(original, pruned):
    """Which lines were kept. Fails unless each is byte-exact and the markers count the rest."""
    lines, kept = split_lines(original), []
    for line in split_lines(pruned):
        if marker := MARKER.fullmatch(line):
            first = len(kept) + 1
            kept += [False] * int(marker[1])
            ends = (str(first), str(len(lines))) if len(kept) == len(lines) else (None, None)
            assert marker.groups()[1:] == ends
        else:
            assert line == lines[len(kept)]
            kept.append(True)
    assert len(kept) == len(lines)
    return kept
