"""The default recipe against published results, with ids only, as the mean of three seeds."""

from collections.abc import Iterator
from statistics import mean
from typing import Any

from benchmarks.harness import Bench, Row, main
from benchmarks.trials import BEAUTY, BEAUTY_USERS, FOOD_KITCHEN, SPORTS, Log, trial

SEEDS = (0, 1, 2)
PUBLISHED = [
    # The log, the measure, the best published model, its score, and our goal.
    (BEAUTY, "hit_rate@10", "eSASRec", 0.0928, 0.102),
    (BEAUTY, "ndcg@10", "SASRec, sampled softmax", 0.0531, 0.060),
    (SPORTS, "hit_rate@10", "SASRec, sampled softmax", 0.0569, 0.063),
    (SPORTS, "ndcg@10", "eSASRec", 0.0323, 0.036),
    (BEAUTY_USERS, "recall@50", "SimRec", 0.181, 0.200),
]
RIVALS: dict[str, dict[str, Any]] = {
    "one interest": {"num_interests": 1},
    "MIND": {"model": "mind"},
}
OWN_BASELINES = [
    # The measure, the rival, and the least ratio that we accept.
    ("hit_rate@50", "one interest", 1.15),
    ("hit_rate@50", "MIND", 1.0),
    ("overlap", "MIND", 1.5),
]
VARIANTS: list[dict[str, Any]] = [{"popularity_tilt": 0.12}, {"lookahead": 4}]
"""Settings that do more for the rivals than for DRIM, and so narrow its lead."""


def run(bench: Bench) -> Iterator[Row]:
    def over_seeds(log: Log, measure: str, **settings: Any) -> list[float]:
        return [trial(bench, log, seed, **settings)[measure] for seed in SEEDS]

    def row(
        log: Log, measure: str, peer: str, theirs: float, target: float | None, **settings: Any
    ) -> Row:
        ours = over_seeds(log, measure, **settings)
        note = f"mean {mean(ours):.4f} of " + ", ".join(f"{score:.4f}" for score in ours)
        work, is_score = f"{log.name}, {settings or 'defaults'}, {measure}", measure != "overlap"
        return Row(work, mean(ours), peer, theirs, "", target, note=note, is_score=is_score)

    for log, measure, peer, published, goal in PUBLISHED:
        yield row(log, measure, peer, published, goal / published)
    for measure, peer, target in OWN_BASELINES:
        theirs = mean(over_seeds(FOOD_KITCHEN, measure, **RIVALS[peer]))
        yield row(FOOD_KITCHEN, measure, peer, theirs, target)
    for variant in VARIANTS:
        for measure, peer, _ in OWN_BASELINES:
            theirs = mean(over_seeds(FOOD_KITCHEN, measure, **variant, **RIVALS[peer]))
            yield row(FOOD_KITCHEN, measure, peer, theirs, None, **variant)


if __name__ == "__main__":
    main(run)
