"""Line scores from a cross-encoder reranker, for `jax-pruner eval --against`.

    python benchmarks/reranker.py valid.jsonl.gz reranker.scores

Each labelled output is cut into blocks of lines, which are ranked against the call and the end of
the thought that led to it. Every output keeps its k best blocks, and `eval` chooses k.
"""

import numpy as np
import torch
import transformers
import typer

from jax_pruner.evaluation import score_files
from jax_pruner.evaluation.baselines import best_blocks, blocks_of, queries
from jax_pruner.progress import progress_bar
from jax_pruner.trajectories.files import read_labelled

CALL_CHARS, THOUGHT_CHARS = 150, 250
MAX_TOKENS, BATCH = 384, 8


def main(
    labelled: str,
    output: str,
    model: str = "cross-encoder/ms-marco-MiniLM-L6-v2",
    dtype: str = "bfloat16",
) -> None:
    trajectories = list(read_labelled([labelled]))
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    reranker = transformers.AutoModelForSequenceClassification.from_pretrained(model, dtype=dtype)
    pairs = [
        (f"{thought[-THOUGHT_CHARS:]} {call[:CALL_CHARS]}", block)
        for trajectory in trajectories
        for index, call, thought in queries(trajectory)
        for block in blocks_of(trajectory.messages[index].text)
    ]
    encoded = [tokenizer(*pair, truncation=True, max_length=MAX_TOKENS) for pair in pairs]
    order = np.argsort([len(pair["input_ids"]) for pair in encoded])  # So that padding is rare.
    relevance = np.empty(len(pairs))
    with torch.inference_mode(), progress_bar("rerank", len(pairs), "block") as bar:
        for numbers in np.split(order, range(BATCH, len(order), BATCH)):
            batch = tokenizer.pad(
                [encoded[n] for n in numbers], pad_to_multiple_of=16, return_tensors="pt"
            )
            relevance[numbers] = reranker(**batch).logits[:, 0].float().numpy()
            bar.update(len(numbers))

    found = iter(relevance)
    with score_files.save(output, "Reranker") as save:
        for trajectory in trajectories:
            scores = {
                index: best_blocks([next(found) for _ in blocks_of(message.text)], message.text)
                for index, message in trajectory.labelled.items()
            }
            save(trajectory, scores)


if __name__ == "__main__":
    typer.run(main)
