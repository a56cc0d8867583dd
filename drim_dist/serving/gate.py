"""The tests that a model must pass before it reaches users."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from drim_dist.data.dataset import Dataset, HeldOut
from drim_dist.errors import InputError
from drim_dist.evaluation.scoring import Scores, score
from drim_dist.models.saved import SavedModel
from drim_dist.ragged import Ragged
from drim_dist.recommender import Recommender
from drim_dist.retrieval.options import EvaluateOptions
from drim_dist.serving.options import PublishOptions
from drim_dist.serving.versions import intact
from drim_dist.storage import Location

STANDARD_ERRORS = 2
"""A loss to the live model counts only when it is this far beyond chance."""
ROWS_AT_ONCE = 1 << 18


class Verdict(NamedTuple):
    test: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str
    figures: dict[str, Any] | None = None


def check_files(folders: list[Location]) -> Verdict:
    try:
        for folder in folders:
            _check_finite(intact(folder))
    except InputError as error:
        return Verdict("files", "failed", str(error))
    return Verdict("files", "passed", "Every file matches its checksum.")


class Gate:
    """Scores models on one dataset, by NDCG: hit rate saturates in a small catalogue.

    The targets are the test events or, where the split has none, each user's last event.
    """

    def __init__(self, dataset: Dataset, options: PublishOptions) -> None:
        self.dataset, self.options = dataset, options
        self.metric = f"ndcg@{options.top_n}"
        self.starts, self.ends = dataset.test_starts, dataset.offsets[1:]
        if not (self.ends > self.starts).any():
            self.starts = self.ends - (dataset.histories.lengths > 1)
        self.held_out = dataset.held_out(self.starts, self.ends)
        self.keep_seen = options.keep_seen or self.held_out.mostly_repeats()

    def verdicts(
        self, measured: SavedModel, shipped: SavedModel, live: Location | None
    ) -> Iterator[Verdict]:
        """`measured` has not seen the held-out events. `shipped` may have gone on to learn them."""
        yield self._beats_popularity("popularity", measured)
        if shipped.manifest.fingerprint != measured.manifest.fingerprint:
            yield self._beats_popularity("refresh", shipped)
        if live is None:
            yield from (Verdict(each, "skipped", "No model is live.") for each in ("live", "size"))
            return
        for test, apply in {"live": self._keeps_up, "size": self._keeps_size}.items():
            try:
                yield apply(measured, live)
            except InputError as error:  # A live model that is unusable must be replaceable.
                yield Verdict(test, "skipped", f"The live model cannot be compared. {error}")

    def _beats_popularity(self, test: str, model: SavedModel) -> Verdict:
        if not len(self.held_out.user_rows):
            return Verdict(test, "skipped", "No user has two events, so none can be predicted.")
        scores = self._score(model, self.held_out)
        ours, theirs = scores.model[self.metric], scores.baselines["popularity"][self.metric]
        return self._compared(test, ours.mean() > theirs.mean(), scores, "popularity", theirs)

    def _keeps_up(self, model: SavedModel, folder: Location) -> Verdict:
        live, data = intact(folder), self.dataset.manifest
        same_clock = live.manifest.time_kind == data.time_kind != "order"
        if not same_clock and live.manifest.data_fingerprint != data.fingerprint:
            why = "The two logs share no clock, so no event is known to be new to the live model."
            return Verdict("live", "skipped", why)
        later = self._later_than(live.manifest.cutoff)
        if not len(later.user_rows):
            why = "No held-out event is later than the live model's cut-off."
            return Verdict("live", "skipped", why)
        theirs = self._score(live, later).model[self.metric]
        scores = self._score(model, later)
        worse = clearly_worse(scores.model[self.metric], theirs, self.options.max_drop)
        return self._compared("live", not worse, scores, "the live model", theirs)

    def _keeps_size(self, model: SavedModel, folder: Location) -> Verdict:
        new, old = model.manifest, SavedModel(folder).manifest
        shares = {
            "events": new.data_num_events / old.data_num_events,
            "items": new.num_items / old.num_items,
        }
        detail = (
            f"{new.data_num_events:,} events and {new.num_items:,} items, against the live "
            f"model's {old.data_num_events:,} and {old.num_items:,}."
        )
        passed = min(shares.values()) >= self.options.min_size
        return Verdict("size", "passed" if passed else "failed", detail, shares)

    def _later_than(self, cutoff: int) -> HeldOut:
        """Held-out events up to `cutoff` join the history."""
        times = Ragged(self.dataset.times, self.starts, self.ends)
        earlier = [
            np.bincount(block.owners()[block.flat() <= cutoff], minlength=len(block))
            for block in times.blocks()
        ]
        return self.dataset.held_out(self.starts + np.concatenate(earlier), self.ends)

    def _score(self, model: SavedModel, held_out: HeldOut) -> Scores:
        options = EvaluateOptions(
            top_n=(self.options.top_n,), max_users=self.options.max_users, keep_seen=self.keep_seen
        )
        return score(Recommender.load(model.location), self.dataset, held_out, options)

    def _compared(
        self, test: str, passed: bool, scores: Scores, rival: str, theirs: np.ndarray
    ) -> Verdict:
        ours, leakage = scores.model[self.metric], scores.labels["leakage"]
        detail = (
            f"{self.metric} is {ours.mean():.4f} against {theirs.mean():.4f} for {rival}, "
            f"over {len(ours):,} users{', with seen items kept' * self.keep_seen}."
        )
        if leakage != "none":
            trained = "trained" if leakage == "certain" else "may have trained"
            detail += f" The model {trained} on these events, so only a broken one would fail."
        figures = {
            "metric": self.metric,
            "model": float(ours.mean()),
            "rival": float(theirs.mean()),
            "users": len(ours),
            "keep_seen": self.keep_seen,
            "leakage": leakage,
        }
        return Verdict(test, "passed" if passed else "failed", detail, figures)


def clearly_worse(ours: np.ndarray, theirs: np.ndarray, max_drop: float) -> bool:
    """Whether the same users' scores fell by over `max_drop`, and by more than chance explains.

    Between equal models each difference has either sign, so their sum has deviation √Σd².
    """
    losses = theirs - ours
    beyond_chance = losses.sum() > STANDARD_ERRORS * np.linalg.norm(losses)
    return bool(beyond_chance and ours.mean() < (1 - max_drop) * theirs.mean())


def _check_finite(model: SavedModel) -> None:
    starts = range(0, model.manifest.num_items, ROWS_AT_ONCE)
    if not np.isfinite(model.sample_interests.vectors).all() or not all(
        np.isfinite(model.item_vectors(start, start + ROWS_AT_ONCE)).all() for start in starts
    ):
        raise InputError(
            f"{model.location} holds vectors that are not finite. "
            "Train again with a lower learning rate."
        )
