"""What each guard forces to be kept in labelled outputs, and how much can still be removed.

python benchmarks/guards.py train.jsonl.gz
"""

import collections

import numpy as np
import typer

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.hub import ModelFiles
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.policy import Policy
from jax_pruner.policy.reasons import Reason
from jax_pruner.policy.scores import line_tokens
from jax_pruner.trajectories.files import read_labelled


def main(labelled: list[str], model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    editor = Editor(Policy(), Tokenizer(ModelFiles.open(model).json("tokenizer.json")))
    counts, left = collections.defaultdict(lambda: np.zeros(3, int)), 0
    for trajectory in read_labelled(labelled):
        wanted = trajectory.labelled.keys() & editor.policy.candidates(trajectory)
        scores = editor.measure(trajectory, wanted)
        for output in scores.outputs.values():
            output.fill(np.zeros(1))
        forced = editor.edit(trajectory, scores, exact=False).outputs
        for index, output in scores.outputs.items():
            output.fill(trajectory.messages[index].labels)
        by_labels = editor.edit(trajectory, scores).outputs
        for index, output in trajectory.labelled.items():
            reasons, tokens = forced[index].reasons, line_tokens(output.text, editor.tokenizer)
            groups = {Reason(r).name.lower(): reasons == r for r in np.unique(reasons) if r}
            for name, lines in (
                groups | {"all guards": reasons > 0, "total": reasons >= 0}
            ).items():
                counts[name] += lines.sum(), tokens[lines].sum(), output.labels[lines].sum()
            left += by_labels[index].tokens_after
    all_lines, all_tokens, _ = counts["total"]
    print("              lines  tokens  labelled keep")
    for name, (lines, tokens, kept) in sorted(counts.items()):
        print(f"{name:12} {lines / all_lines:6.1%} {tokens / all_tokens:7.1%} {kept / lines:14.1%}")
    print(f"With the labels as scores, {1 - left / all_tokens:.1%} of tokens are removed.")


if __name__ == "__main__":
    typer.run(main)
