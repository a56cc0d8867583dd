"""The whole job at the paper's size, through `ray job submit` on two workers.

It starts Ray, so run it under scripts/isolated. Memory is that of all Ray's processes and the
job's together, with shared pages counted once.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.harness import ROOT, Bench, Row, main, watch
from drim_dist.data.generate import generate_log

NUM_USERS, NUM_ITEMS, MEAN_LENGTH = 1_100_000, 1_000_000, 50
RAY = Path(sys.executable).parent / "ray"
UNBUFFERED = os.environ | {"PYTHONUNBUFFERED": "1"}


def run(bench: Bench) -> Iterator[Row]:
    sizes = bench.scaled(NUM_USERS, 500), bench.scaled(NUM_ITEMS, 500)
    log = bench.kept(
        "whole-job-{}-users-{}-items".format(*sizes),
        lambda out: generate_log(out, *sizes, mean_length=MEAN_LENGTH),
    )
    with bench.scratch() as folder, ray_head() as head:
        job = "jobs/train_ours.py", log / "events.parquet", "--out", folder / "out"
        submit = RAY, "job", "submit", "--working-dir", ROOT, "--", sys.executable
        started = time.time()
        with psutil.Popen([*submit, *job, "--workers=2", "--epochs=1"], stdout=sys.stderr) as child:
            _, memory = watch(child, head)
        seconds = time.time() - started
        report = json.loads((folder / "out/job.json").read_text())

    notes = {
        "prepare": "{events:,} events, {users:,} users, {items:,} items",
        "train": "{examples_per_second:,.0f} examples/s",
        "evaluate": "HR@50 {hit_rate@50:.3f} on {users:,} users; popularity {popularity[hit_rate@50]:.3f}",  # noqa: E501
        "refresh": "{examples_per_second:,.0f} examples/s",
        "export": "{rows:,} rows for {users:,} users at recall {recall:.3f}",
    }
    for name, stage in report["stages"].items():
        during = [used for at, used in memory if 0 <= at - stage["started"] <= stage["seconds"]]
        peak, note = max(during, default=None), notes[name].format_map(report[name])
        yield Row(f"job: {name}", stage["seconds"], peak_bytes=peak, note=note)
    peak = max(used for _, used in memory)
    yield Row("job: in all", seconds, peak_bytes=peak, note="the limit is 12 GB")


@contextmanager
def ray_head() -> Iterator[psutil.Process]:
    start = RAY, "start", "--head", "--block", "--num-cpus=2", "--object-store-memory=500000000"
    with psutil.Popen(start, stdout=subprocess.PIPE, text=True, env=UNBUFFERED) as head:
        try:
            next(line for line in head.stdout if "--block" in line)
            yield head
        finally:
            head.terminate()


if __name__ == "__main__":
    main(run)
