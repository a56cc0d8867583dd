"""Score a model on held-out events, beside the baselines."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from drim_dist.data.dataset import Dataset, HeldOut
from drim_dist.errors import InputError
from drim_dist.evaluation.baselines import past_purchases
from drim_dist.evaluation.metrics import per_user
from drim_dist.models.saved import SavedModel
from drim_dist.progress import progress_bar, say
from drim_dist.ragged import Ragged
from drim_dist.recommender import Recommender, model_label, users_at_once
from drim_dist.retrieval.options import EvaluateOptions, SearchOptions
from drim_dist.retrieval.users import MatchedDataset, Users, check_shares_items
from drim_dist.storage import Where

Metrics = dict[str, np.ndarray]
"""Each user's value of `hit_rate@N`, `recall@N` and `ndcg@N`."""


@dataclass(frozen=True)
class Scores:
    """The results of the dataset's users at `user_rows`, in that order."""

    user_rows: np.ndarray
    model: Metrics
    baselines: dict[str, Metrics]
    labels: dict[str, Any]
    """What was scored, and how."""

    @property
    def summary(self) -> dict[str, Any]:
        baselines = {name: _means(metrics) for name, metrics in self.baselines.items()}
        return {"users": len(self.user_rows)} | _means(self.model) | baselines | self.labels


def evaluate(run: Where, data: Where, **options: Any) -> dict[str, Any]:
    """The mean metrics of a run's measured model on `data`. The options are `EvaluateOptions`."""
    return evaluate_users(run, data, **options).summary


def evaluate_users(run: Where, data: Where, **options: Any) -> Scores:
    """As `evaluate`, with each user's results."""
    settings = EvaluateOptions.parse(**options)
    dataset = Dataset(data)
    held_out = dataset.test if settings.part == "test" else dataset.validation
    if not len(held_out.user_rows):
        raise InputError(
            f"{data} has no {settings.part} events: its split is {dataset.manifest.split!r}. "
            "Prepare it with another --split, or with longer histories."
        )
    search = {name: getattr(settings, name) for name in SearchOptions.model_fields}
    scores = score(Recommender.load(run, measured=True, **search), dataset, held_out, settings)
    if warning := scores.labels.get("warning"):
        say(f"warning: {warning}")
    return scores


def score(
    recommender: Recommender, dataset: Dataset, held_out: HeldOut, options: EvaluateOptions
) -> Scores:
    """Score any loaded model on any `dataset.held_out(...)` that has users."""
    check_shares_items(dataset, recommender.vocabulary)
    matched, model = MatchedDataset(dataset, recommender.vocabulary), recommender.model
    # An item that the model does not know gets a row of its own that no list can hold.
    beyond = model.manifest.num_items + np.arange(dataset.num_items)
    target_rows = np.where(matched.item_rows < 0, beyond, matched.item_rows)
    chosen, size = (
        _sample(len(held_out.user_rows), options.max_users),
        users_at_once(max(options.top_n)),
    )

    parts: dict[str, dict[str, list[np.ndarray]]] = {}
    with progress_bar("Scoring", len(chosen)) as advance:
        for batch in np.split(chosen, range(size, len(chosen), size)):
            users = matched.users(held_out.user_rows[batch], held_out.histories.select(batch))
            targets = held_out.targets.select(batch).mapped(target_rows)
            for name, top_n, rows in _lists(recommender, users, options):
                for metric, values in per_user(rows, targets, top_n).items():
                    parts.setdefault(name, {}).setdefault(f"{metric}@{top_n}", []).append(values)
            advance(len(batch))

    results = {
        name: {k: np.concatenate(v) for k, v in each.items()} for name, each in parts.items()
    }
    labels = {
        "model": model_label(model),
        "split": dataset.manifest.split,
        "part": options.part,
        "held_out_users": len(held_out.user_rows),
        "keep_seen": options.keep_seen,
        "index": recommender.catalogue.description,
    } | _leakage(model, dataset, held_out.targets.select(chosen))
    return Scores(held_out.user_rows[chosen], results.pop("model"), results, labels)


def _sample(num_users: int, max_users: int | None) -> np.ndarray:
    if max_users is None or max_users >= num_users:
        return np.arange(num_users)
    return np.sort(np.random.default_rng(0).choice(num_users, max_users, replace=False))


def _lists(
    recommender: Recommender, users: Users, options: EvaluateOptions
) -> Iterator[tuple[str, int, np.ndarray]]:
    """The rows that the model and each baseline give, for each list length."""
    longest = min(max(options.top_n), recommender.model.manifest.num_items)
    popularity = recommender.popularity
    lists = {
        "model": recommender.rank(users, longest, options).rows,
        "popularity": popularity.lists(users.excluded(options.keep_seen), longest).rows,
    }
    if options.keep_seen:
        lists["past_purchases"] = past_purchases(users.histories, popularity, longest)
    for top_n in sorted(set(options.top_n), reverse=True):
        if top_n < longest and (options.diversity or options.interest_quota):
            # A varied list is not the start of a longer one.
            lists["model"] = recommender.rank(users, top_n, options).rows
        yield from ((name, top_n, rows) for name, rows in lists.items())


def _leakage(model: SavedModel, dataset: Dataset, targets: Ragged) -> dict[str, Any]:
    """Say whether the model trained on the targets: `none`, `possible` or `certain`."""
    trained, total = model.manifest, int(targets.lengths.sum())
    times = Ragged(dataset.times, targets.starts, targets.ends)
    verdict, count = "possible", total
    why = "the model was trained on other data, and the times cannot be compared"
    if trained.data_fingerprint == dataset.manifest.fingerprint:
        verdict, why = "certain", "the model trained on them"
        if not trained.learnt_held_out:
            owners = np.searchsorted(dataset.offsets, targets.starts, "right") - 1
            count = int(
                (dataset.train_ends[owners] - targets.starts).clip(0, targets.lengths).sum()
            )
        if not count and trained.inherited_cutoff is not None:
            verdict, count = "possible", int((times.flat() <= trained.inherited_cutoff).sum())
            why = "the model was warm-started from one that trained up to their time or later"
    elif trained.time_kind == dataset.manifest.time_kind != "order":
        count = int((times.flat() <= trained.cutoff).sum())
        why = "the model was trained on other data that runs up to their time or later"
    if not count:
        return {"leakage": "none"}
    warning = f"Scores may be too high. {count:,} of {total:,} targets are not surely new: {why}."
    return {"leakage": verdict, "warning": warning}


def _means(metrics: Metrics) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in metrics.items()}
