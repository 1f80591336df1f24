"""Every speed target, in one run of about half an hour.

    python benchmarks/targets.py chats.jsonl.gz FEATURES

Each benchmark runs in a new process, and prints its own figures. The table of targets comes last.
"""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import typer
from measuring import JAX_PRUNER, Result, measure

EXAMPLE = Path(__file__).parents[1] / "examples/trajectory.json"


def run(benchmark: str, *arguments: object) -> list[Result]:
    print(f"\n{benchmark}.py", flush=True)
    return importlib.import_module(benchmark).main(*arguments)


def start_up(work: str, target: str, *arguments: object) -> Result:
    """The median of five runs, after one that fills the caches."""
    times = sorted([measure(*JAX_PRUNER, *arguments).seconds for _ in range(6)][1:])
    return Result(work, "", target, f"{times[2]:.2f} s")


def main(chats: Path, features: str, layer: int = 17) -> None:
    benchmarks = [
        ("prune", chats),
        ("prefill", chats),
        ("backbones",),
        ("train", features, layer),
        ("host", chats),
    ]
    results = []
    for benchmark in benchmarks:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results += pool.submit(run, *benchmark).result()
    results.append(start_up("`--help`", "0.3 s", "--help"))
    results.append(start_up("The example, warm caches", "6 s", "prune", EXAMPLE, "--show"))
    print("\n| Work | Against | Target | Measured |\n| --- | --- | --- | --- |")
    for result in results:
        print("|", " | ".join(result), "|")


if __name__ == "__main__":
    typer.run(main)
