"""The paper's ablations of its head: loss, length embedding and layer. A rerun resumes.

python benchmarks/ablations.py FEATURES VALID_FEATURES runs/ablations --epochs 1
"""

import json
from pathlib import Path
from typing import Any

import typer
import yaml
from measuring import JAX_PRUNER, measure

PRESET = Path(__file__).parents[1] / "configs/smollm2-135m-paper-head.yaml"


def variants(features: Path) -> dict[str, dict[str, Any]]:
    base = yaml.safe_load(PRESET.read_bytes())
    layers = map(int, json.loads((features / "features.json").read_bytes())["holds"]["layers"])
    losses = ("focal", "bce", "dice", "tversky")
    return {
        "preset": base,
        **{f"loss {n}": base | {"training": base["training"] | {"loss": n}} for n in losses},
        "no length embedding": base | {"head": base["head"] | {"length_embedding": False}},
        **{f"layer {n}": base | {"layers": [n]} for n in layers if [n] != base["layers"]},
    }


def main(features: Path, valid: Path, runs: Path, epochs: int = 1) -> None:
    print("| Variant | AUC | Best F1 | Precision at 85% recall |\n| --- | --- | --- | --- |")
    for name, settings in variants(features).items():
        (folder := runs / name.replace(" ", "-")).mkdir(parents=True, exist_ok=True)
        (config := folder / "config.yaml").write_text(yaml.safe_dump(settings))
        options = ("--valid", valid, "-o", folder, "--config", config, "--epochs", epochs)
        measure(*JAX_PRUNER, "train", features, *options, "--cache-gb", 0)
        scores = json.loads((folder / "head.json").read_bytes())["scores"]
        cells = [f"{scores[key]:.3f}" for key in ("auc", "best_f1", "precision")]
        print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
