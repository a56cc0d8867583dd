"""Train and score one model on one real log. Results are kept, so a benchmark resumes."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import drim_dist
from benchmarks.harness import Bench
from drim_dist.evaluation.diagnostics import overlap


@dataclass(frozen=True)
class Log:
    """A folder of `--data-root`, and how it is prepared and scored."""

    folder: str
    split: str
    events: str = "events.parquet"
    items: bool = False
    keep_seen: bool = False
    options: dict[str, Any] = field(default_factory=lambda: {"time_column": "position"})

    @property
    def name(self) -> str:
        return f"{self.folder}-{self.split}" + "-items" * self.items

    def prepared(self, bench: Bench) -> Path:
        if bench.data_root is None:
            raise SystemExit("Pass --data-root: docs/accuracy.md lists the logs that it must hold.")
        source = bench.data_root / self.folder
        options = self.options | ({"items": source / "items.parquet"} if self.items else {})
        out = bench.work / "trials" / self.name / "data"
        drim_dist.prepare(source / self.events, out, split=self.split, min_count=1, **options)
        return out


BEAUTY = Log("beauty", "leave-one-out")
SPORTS = Log("sports", "leave-one-out")
BEAUTY_USERS = Log("beauty", "users", keep_seen=True)
FOOD_KITCHEN = Log("food-kitchen", "paper")
RETAIL = Log("online-retail", "time", "", keep_seen=True, options={"where": "Quantity > 0"})
JOURNEY = Log("complete-journey", "paper", "transactions.parquet", keep_seen=True, options={})


def trial(bench: Bench, log: Log, seed: int = 0, **settings: Any) -> dict[str, Any]:
    """The test scores, with the overlap of the interests' lists and what `train` reported."""
    label = ",".join(f"{name}={value}" for name, value in (settings | {"seed": seed}).items())
    run = bench.work / "trials" / log.name / label
    if not (run / "scores.json").exists():
        data = log.prepared(bench)
        trained = drim_dist.train(data, run, seed=seed, **settings)
        scores = drim_dist.evaluate(run, data, top_n=[10, 50, 100], keep_seen=log.keep_seen)
        scores["overlap"] = overlap(run, data, keep_seen=log.keep_seen)
        (run / "scores.json").write_text(json.dumps(trained | scores))
    return json.loads((run / "scores.json").read_text())
