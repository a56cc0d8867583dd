"""Replay the last eight weeks of Online Retail: a warm start each week, beside a fresh start.

Each week's models train on everything before the week, and are scored on the week. The warm model
descends from the week before's warm model, so any drift builds up as it would in production.
"""

import json
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from statistics import mean
from typing import Any

import drim_dist
from benchmarks.harness import Bench, Row, main
from drim_dist.models.saved import SavedModel

END = date(2011, 12, 10)
NUM_WEEKS = 8


def run(bench: Bench) -> Iterator[Row]:
    if bench.data_root is None:
        raise SystemExit("Pass --data-root, a folder that holds online-retail/.")
    weeks = [_week(bench, ago) for ago in range(NUM_WEEKS, -1, -1)]
    _trial(weeks[0], "scratch")
    earlier, warm = weeks[0] / "scratch", []
    for week in weeks[1:]:
        warm.append(_trial(week, "warm", warm_start=earlier))
        earlier = week / "warm"
    scratch = [_trial(week, "scratch") for week in weeks[1:]]

    for measure, target in ("hit_rate@10", 0.98), ("hit_rate@50", 0.98), ("recall@50", None):
        ours, theirs = (mean(each[measure] for each in side) for side in (warm, scratch))
        yield Row(f"Warm start, {measure}", ours, "from scratch", theirs, "", target, is_score=True)
    for cost, unit in ("seconds", "s"), ("examples", "examples"):
        ours, theirs = (sum(each[cost] for each in side) for side in (warm, scratch))
        yield Row("Warm start, eight weeks of `train`", ours, "from scratch", theirs, unit, 4)


def _week(bench: Bench, ago: int) -> Path:
    assert bench.data_root
    folder, until = bench.work / "warm-start" / f"{ago}-weeks-ago", END - timedelta(weeks=ago)
    window = {"split": "time", "test_from": until - timedelta(weeks=1), "until": until}
    log = bench.data_root / "online-retail"
    drim_dist.prepare(log, folder / "data", where="Quantity > 0", **window)
    return folder


def _trial(week: Path, name: str, **options: Any) -> dict[str, Any]:
    kept = week / f"{name}.json"
    if not kept.exists():
        start = time.perf_counter()
        drim_dist.train(week / "data", week / name, **options)
        seconds = time.perf_counter() - start
        scores = drim_dist.evaluate(week / name, week / "data", top_n=[10, 50], keep_seen=True)
        kept.write_text(json.dumps(scores | {"seconds": seconds}))
    examples = SavedModel.of_run(week / name).manifest.num_examples
    return json.loads(kept.read_text()) | {"examples": examples}


if __name__ == "__main__":
    main(run)
