"""What each guard forces to be kept in labelled outputs, and how much can still be removed.

python benchmarks/guards.py train.jsonl.gz
"""

import collections

import numpy as np
import typer

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.hub import ModelFiles
from jax_pruner.policy import guards
from jax_pruner.policy.policy import Policy, measure
from jax_pruner.trajectories.files import read_labelled


def main(labelled: list[str], model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    tokenizer, policy = Tokenizer(ModelFiles.open(model).json("tokenizer.json")), Policy()
    counts, left = collections.defaultdict(lambda: np.zeros(3, int)), 0
    for trajectory in read_labelled(labelled):
        eligible = policy.eligible(trajectory)
        repeated = guards.repeated_outputs(trajectory.messages)
        for index, output in trajectory.labelled.items():
            _, tokens, forced = measure(output.text, tokenizer)
            every_line, guard = np.ones_like(forced), "error lines"
            if index not in eligible:
                forced, guard = every_line, "diffs" if guards.holds_diff(output.text) else "short"
                guard = "repeats" if index in repeated else guard
            for name, lines in ((guard, forced), ("all guards", forced), ("total", every_line)):
                counts[name] += lines.sum(), tokens[lines].sum(), output.labels[lines].sum()
            pruned = policy.cut(output.text, ~(forced | output.labels), tokens, tokenizer)
            left += tokenizer.count([pruned.text])
    all_lines, all_tokens, _ = counts["total"]
    print("              lines  tokens  labelled keep")
    for name, (lines, tokens, kept) in sorted(counts.items()):
        print(f"{name:12} {lines / all_lines:6.1%} {tokens / all_tokens:7.1%} {kept / lines:14.1%}")
    print(f"With the labels as scores, {1 - left / all_tokens:.1%} of tokens are removed.")


if __name__ == "__main__":
    typer.run(main)
