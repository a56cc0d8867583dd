"""What a comparison found: each model's scores and diagnosis, and the table made from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from drim_dist.config import Settings
from drim_dist.data.dataset import Dataset
from drim_dist.evaluation import intervals
from drim_dist.evaluation.diagnostics import TOP_N, Diagnosis
from drim_dist.evaluation.intervals import Estimate
from drim_dist.evaluation.metrics import METRICS
from drim_dist.evaluation.portraits import Portrait
from drim_dist.evaluation.scoring import Metrics
from drim_dist.models.manifest import ModelManifest

LIST_LENGTHS = (TOP_N, 100)
COLUMNS = {
    f"{metric}@{top_n}": f"{heading}@{top_n}"
    for metric, heading in zip(METRICS, ("HR", "Recall", "NDCG"), strict=True)
    for top_n in LIST_LENGTHS
}
HEADLINE = f"hit_rate@{TOP_N}"
TITLES = {
    "popularity": "MostPopular",
    "past_purchases": "Past purchases",
    "popular": "MostPopular",
    "youtube-dnn": "YouTube DNN",
    "comirec-sa": "ComiRec-SA",
    "comirec-dr": "ComiRec-DR",
    "mind": "MIND",
    "drim-entropy": "DRIM-entropy",
    "drim-mean": "DRIM-mean",
    "drim-div": "DRIM-div",
}
NUM_BANDS = 5


@dataclass(frozen=True)
class Entry:
    """One trained model's part in the study."""

    manifest: ModelManifest
    diagnosis: Diagnosis
    portraits: list[Portrait]


@dataclass(frozen=True)
class Study:
    dataset: Dataset
    recipe: Settings
    keep_seen: bool
    user_rows: np.ndarray
    scores: dict[str, Metrics]
    """The results of the users at `user_rows`, for each baseline and each model."""
    entries: dict[str, Entry]

    @cached_property
    def table(self) -> dict[str, dict[str, Estimate]]:
        return {
            name: {metric: intervals.estimate(metric, scores[metric]) for metric in COLUMNS}
            for name, scores in self.scores.items()
        }

    @cached_property
    def leader(self) -> str:
        return max(self.table, key=lambda name: self.table[name][HEADLINE].mean)

    @cached_property
    def gaps(self) -> dict[str, Estimate]:
        """Each hit rate less the leader's. Pairing by user makes this interval the sharper test."""
        best = self.scores[self.leader][HEADLINE]
        return {
            name: intervals.mean(scores[HEADLINE] - best, lowest=-1.0)
            for name, scores in self.scores.items()
            if name != self.leader
        }

    @cached_property
    def bands(self) -> dict[str, np.ndarray]:
        """Masks of the scored users, by the length of their history."""
        ends, starts = self.dataset.test_starts, self.dataset.offsets
        return length_bands(ends[self.user_rows] - starts[self.user_rows])

    def by_band(self, name: str, metric: str) -> list[Estimate]:
        values = self.scores[name][metric]
        return [intervals.estimate(metric, values[users]) for users in self.bands.values()]

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `table.json`."""
        return {
            "data": self.dataset.manifest.model_dump(exclude={"format_version"}),
            "settings": self.recipe.model_dump(exclude={"model"}),
            "users": len(self.user_rows),
            "held_out_users": len(self.dataset.test.user_rows),
            "diagnostic_users": next(iter(self.entries.values())).diagnosis.num_users,
            "keep_seen": self.keep_seen,
            "leader": self.leader,
            "baselines": {name: self._row(name) for name in self.table if name not in self.entries},
            "models": {
                name: self._row(name) | entry.diagnosis.summary | {"epochs": entry.manifest.epochs}
                for name, entry in self.entries.items()
            },
        }

    def _row(self, name: str) -> dict[str, Any]:
        cells = self.table[name] | {"gap": self.gaps.get(name, Estimate(0.0, 0.0, 0.0))}
        bands = zip(self.bands.items(), self.by_band(name, HEADLINE), strict=True)
        return {metric: each.mean for metric, each in cells.items()} | {
            "intervals": {metric: [each.low, each.high] for metric, each in cells.items()},
            "by_history_length": [
                {"events": label, "users": int(users.sum()), HEADLINE: each.mean}
                for (label, users), each in bands
            ],
        }


def length_bands(lengths: np.ndarray) -> dict[str, np.ndarray]:
    """Up to `NUM_BANDS` masks of about equal size, shortest first. Equal lengths stay together."""
    edges = np.quantile(lengths, np.arange(1, NUM_BANDS) / NUM_BANDS, method="lower")
    places, bands = np.searchsorted(edges, lengths), {}
    for place in np.unique(places):
        members = places == place
        low, high = lengths[members].min(), lengths[members].max()
        bands[f"{low}–{high}" if low < high else str(low)] = members
    return bands
