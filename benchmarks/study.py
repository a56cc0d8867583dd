"""The paper's table under both recipes, an ablation, attributes, and shops with repeat buying."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

from benchmarks.harness import Bench, Row, main
from benchmarks.trials import BEAUTY, FOOD_KITCHEN, JOURNEY, RETAIL, Log, trial
from drim_dist.config import ModelName

MEASURES = ("hit_rate@10", "ndcg@10", "hit_rate@100", "recall@50", "ndcg@50", "overlap", "epochs")
RECIPES: list[dict[str, Any]] = [{}, {"preset": "paper-ours", "epochs": 30}]
ABLATIONS: list[dict[str, Any]] = [
    {"neighbours": 0},
    {"recency": False},
    {"focus": 0},
    {"blend": 0},
    {"shrinkage": 0},
    {"averaging": 0},
    {"lookahead": 4},
]


def run(bench: Bench) -> Iterator[Row]:
    def row(log: Log, **settings: Any) -> Row:
        scores = trial(bench, log, **settings)
        note = ", ".join(f"{name} {scores[name]:.4g}" for name in MEASURES if scores[name])
        peer = "past_purchases" if log.keep_seen else "popularity"
        ours, theirs = scores["hit_rate@50"], scores[peer]["hit_rate@50"]
        work = f"{log.name}, {settings or 'defaults'}, hit_rate@50"
        return Row(work, ours, peer, theirs, "", note=note, is_score=True)

    for log in (RETAIL, JOURNEY):
        yield from (row(log), row(log, lookahead=4))
    yield row(JOURNEY, popularity_tilt=0)
    for log in (FOOD_KITCHEN, BEAUTY):
        yield row(replace(log, items=True))
        for recipe in RECIPES:
            for model in get_args(ModelName):
                yield row(log, **recipe, **({} if model == "drim-div" else {"model": model}))
    for ablation in ABLATIONS:
        yield row(BEAUTY, **ablation)


if __name__ == "__main__":
    main(run)
