"""Training speed with TorchRec: one worker against local tables, and two workers against one.

It starts Ray, so run it under scripts/isolated. Each worker has one core.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import drim_dist
from benchmarks.harness import DRIM_DIST, Bench, Row, main, time_process

NUM_USERS, NUM_ITEMS = 60_000, 1_000_000
RECIPES = {
    "paper-ours": ["--preset=paper-ours", "--set=table_optimiser=adagrad"],
    "default": [],
}


def run(bench: Bench) -> Iterator[Row]:
    data = prepared(bench)
    for recipe, flags in RECIPES.items():
        local = examples_per_second(bench, data, 1, *flags)
        one, two = (examples_per_second(bench, data, n, *flags, f"--workers={n}") for n in (1, 2))
        yield Row(f"{recipe}, 1 TorchRec worker", one, "local tables", local, "examples/s", 0.7)
        yield Row(f"{recipe}, 2 TorchRec workers", two, "1 worker", one, "examples/s", 1.5)


def prepared(bench: Bench) -> Path:
    """The items file keeps the whole catalogue in the table, however few the events."""
    sizes = bench.scaled(NUM_USERS, 500), bench.scaled(NUM_ITEMS, 500)
    log = bench.log(*sizes)
    return bench.kept(
        f"scaling-{log.name}",
        lambda out: drim_dist.prepare(
            log / "events.parquet", out, items=log / "items.parquet", min_count=1, split="none"
        ),
    )


def examples_per_second(bench: Bench, data: Path, num_cores: int, *flags: str) -> float:
    """The rate of the training steps alone, without Ray's start-up."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:num_cores]))
    with bench.scratch() as folder:
        train = *DRIM_DIST, "train", data, "--out", folder / "run", "--epochs=1", "--json", *flags
        done = time_process("taskset", "--cpu-list", cores, *train, env={"RAY_ADDRESS": "local"})
    return done.json["examples_per_second"]


if __name__ == "__main__":
    main(run)
