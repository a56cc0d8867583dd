"""The time to a leave-one-out test HR@10 of 0.080 on Amazon Beauty, against RecTools' SASRec.

Ours is a whole `drim-dist train` process with the default recipe. The peer's counts only its
training passes. Each takes the fewest epochs that reach the goal, and scoring is not timed.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import drim_dist
from benchmarks.harness import DRIM_DIST, ROOT, Bench, Row, main, peer_python, time_process
from benchmarks.training import warm_up

GOAL = 0.080
MAX_EPOCHS = 10
PATIENCE = 36
"""The peer is stopped once it has trained for this many times as long as we did."""
RECTOOLS = ("torch==2.13.0", "rectools[torch]==0.19.*", "pyarrow<21")


def run(bench: Bench) -> Iterator[Row]:
    if bench.data_root is None:
        print("Skipping time to quality: it needs beauty/ under --data-root.", file=sys.stderr)
        return
    events = bench.data_root / "beauty" / "events.parquet"

    def prepare(out: Path) -> None:
        drim_dist.prepare(events, out, time_column="position", min_count=1, split="leave-one-out")

    data = bench.kept("beauty", prepare)
    warm_up(bench)
    for epochs in range(1, bench.scaled(MAX_EPOCHS) + 1):
        with bench.scratch() as out:
            flags = ("--out", out, "--epochs", epochs, "--device", "cpu", "--json")
            ours = time_process(*DRIM_DIST, "train", data, *flags)
            hit_rate = drim_dist.evaluate(out, data, top_n="10", device="cpu")["hit_rate@10"]
        if hit_rate >= GOAL:
            break

    work, note = f"time to HR@10 {GOAL:.3f} on beauty", f"{hit_rate:.4f} at epoch {epochs}"
    if hit_rate < GOAL:
        yield Row(f"{work}: NOT REACHED", ours.seconds, peak_bytes=ours.peak_bytes, note=note)
    elif bench.skip_peers:
        yield Row(work, ours.seconds, peak_bytes=ours.peak_bytes, note=note)
    else:
        script = ROOT / "benchmarks/peers/rectools_sasrec.py"
        python = peer_python("rectools", RECTOOLS)
        theirs = time_process(python, script, events, GOAL, PATIENCE * ours.seconds).json
        note += f"; theirs {theirs['hit_rate']:.4f} at epoch {theirs['epochs']}"
        if theirs["hit_rate"] < GOAL:
            note += ", stopped short of the goal, so the ratio is a lower bound"
        peer = "RecTools 0.19 SASRec"
        yield Row(work, ours.seconds, peer, theirs["seconds"], "s", 30, ours.peak_bytes, note=note)


if __name__ == "__main__":
    main(run)
