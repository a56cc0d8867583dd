"""Training speed with TorchRec: one worker against local tables, and two workers against one.

It starts Ray, so run it under scripts/isolated. Each worker has one core.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

import drim_dist
from benchmarks.harness import DRIM_DIST, Bench, Row, main, time_process

NUM_USERS, NUM_ITEMS = 64_000, 1_000_000
PAPER = "--preset=paper-ours", "--set=table_optimiser=adagrad"
RECIPES = {
    "paper-ours": PAPER,
    "default recipe": (),
}


def run(bench: Bench) -> Iterator[Row]:
    data, unit = prepared(bench), "examples/s"
    for name, flags in RECIPES.items():
        local = train(bench, data, 1, *flags)["examples_per_second"]
        one = train(bench, data, 1, *flags, "--workers=1")["examples_per_second"]
        yield Row(f"{name}, 1 TorchRec worker", one, "local tables", local, unit, 0.7)
        sent_before = loopback_bytes()
        result = train(bench, data, 2, *flags, "--workers=2")
        sent = (loopback_bytes() - sent_before) / result["num_examples"] / 2
        two, note = result["examples_per_second"], f"a rank sends {sent:,.0f} bytes an example"
        yield Row(f"{name}, 2 TorchRec workers", two, "1 worker", one, unit, 1.5, note=note)


def loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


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


def train(bench: Bench, data: Path, num_cores: int, *flags: str) -> dict[str, Any]:
    """The result's rate is that of the training steps alone, without Ray's start-up."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:num_cores]))
    with bench.scratch() as folder:
        command = *DRIM_DIST, "train", data, "--out", folder / "run", "--epochs=1", "--json", *flags
        done = time_process("taskset", "--cpu-list", cores, *command, env={"RAY_ADDRESS": "local"})
    return done.json


if __name__ == "__main__":
    main(run)
