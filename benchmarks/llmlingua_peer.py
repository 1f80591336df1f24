"""Line scores from LLMLingua-2's model, for `jax-pruner eval --against`.

    python benchmarks/llmlingua_peer.py valid.jsonl.gz llmlingua.scores

The model gives each token a chance of being kept, and LLMLingua-2 deletes the least likely words.
Here a line scores the mean of its tokens' chances, so that whole lines go, as in the other rows.
"""

import numpy as np
import torch
import transformers
import typer

from jax_pruner.evaluation import score_files
from jax_pruner.lines import count_lines, lines_at
from jax_pruner.progress import progress_bar
from jax_pruner.trajectories.files import read_labelled

MODEL = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"
CHUNK_TOKENS = 510  # Its context, without the two special tokens.


@torch.inference_mode()
def main(labelled: str, output: str) -> None:
    trajectories = list(read_labelled([labelled]))
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForTokenClassification.from_pretrained(MODEL)

    def line_scores(text: str) -> np.ndarray:
        tokens = tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        chances = [np.empty(0)]
        for start in range(0, len(tokens.input_ids), CHUNK_TOKENS):
            ids = tokens.input_ids[start : start + CHUNK_TOKENS]
            logits = model(
                torch.tensor([[tokenizer.cls_token_id, *ids, tokenizer.sep_token_id]])
            ).logits
            chances.append(logits[0, 1:-1].softmax(-1)[:, 1].numpy())
        lines = lines_at(text, np.array([start for start, _ in tokens.offset_mapping], int))
        sums = np.bincount(lines, np.concatenate(chances), count_lines(text))
        return sums / np.bincount(lines, minlength=len(sums)).clip(1)

    bar = progress_bar("llmlingua", len(trajectories), "trajectory")
    with score_files.save(output, "LLMLingua-2") as save, bar:
        for trajectory in trajectories:
            save(trajectory, {i: line_scores(o.text) for i, o in trajectory.labelled.items()})
            bar.update()


if __name__ == "__main__":
    typer.run(main)
