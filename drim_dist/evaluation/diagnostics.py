"""Whether a model's interests differ and what each one adds, on a fixed sample of test users."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from drim_dist.data.dataset import Dataset, HeldOut
from drim_dist.errors import InputError
from drim_dist.hardware import Device
from drim_dist.ragged import Ragged
from drim_dist.recommender import Recommender
from drim_dist.retrieval.options import ListOptions
from drim_dist.retrieval.search import Queries
from drim_dist.retrieval.users import MatchedDataset, check_shares_items
from drim_dist.storage import Where

TOP_N = 50
SAMPLE_USERS = 5000


def overlap(
    run: Where,
    data: Where,
    *,
    top_n: int = TOP_N,
    max_users: int = SAMPLE_USERS,
    keep_seen: bool = False,
    device: Device = "auto",
) -> float | None:
    """The share of items that the lists of two of a user's active interests have in common.

    It is the mean over each user's pairs, then over users. None if nobody has two interests.
    """
    probe = Probe.of_run(run, Dataset(data), top_n, max_users, keep_seen, device)
    return _mean(list_overlaps(probe.own_lists, probe.active))


def users_to_test(dataset: Dataset) -> HeldOut:
    held_out = dataset.test
    if not len(held_out.user_rows):
        raise InputError(
            f"{dataset.location} has no test events to compare models on: its split is "
            f"{dataset.manifest.split!r}. Prepare it with another --split, such as paper."
        )
    return held_out


class Probe:
    """One model's view of the sampled users. Every model gets the same users, in random order."""

    def __init__(
        self, recommender: Recommender, dataset: Dataset, top_n: int, size: int, keep_seen: bool
    ) -> None:
        check_shares_items(dataset, recommender.vocabulary)
        held_out, matched = users_to_test(dataset), MatchedDataset(dataset, recommender.vocabulary)
        chosen = np.random.default_rng(0).permutation(len(held_out.user_rows))[:size]
        self.recommender, self.model, self.keep_seen = recommender, recommender.model, keep_seen
        self.top_n = min(top_n, self.model.manifest.num_items)
        self.user_ids = dataset.user_ids.take(held_out.user_rows[chosen])
        self.users = matched.users(held_out.user_rows[chosen], held_out.histories.select(chosen))
        self.targets = held_out.targets.select(chosen).mapped(matched.item_rows)
        self.vectors, self.active = recommender.interests(self.users)

    @classmethod
    def of_run(
        cls,
        run: Where,
        dataset: Dataset,
        top_n: int = TOP_N,
        size: int = SAMPLE_USERS,
        keep_seen: bool = False,
        device: Device = "auto",
    ) -> Self:
        recommender = Recommender.load(run, measured=True, exact=True, device=device)
        return cls(recommender, dataset, top_n, size, keep_seen)

    @cached_property
    def own_lists(self) -> np.ndarray:
        """The rows `[B, K, N]` that each interest fetches by itself."""
        queries = Queries(self.vectors, self.active, self.users.excluded(self.keep_seen))
        rows = self.recommender.index.search(queries.by_interest(), self.top_n).rows
        return rows.reshape(*self.active.shape, -1)

    def diagnose(self) -> "Diagnosis":
        rules = ListOptions.parse(keep_seen=self.keep_seen)
        lists = self.recommender.rank(self.users, self.top_n, rules)
        listed = lists.rows[lists.rows >= 0]
        categories = np.append(self.model.item_categories, -1)[lists.rows]
        directions = self.vectors / np.linalg.norm(self.vectors, axis=2, keepdims=True).clip(1e-12)
        places = (lists.interests[..., None] == np.arange(self.active.shape[1])).sum(1)
        return Diagnosis(
            num_users=len(self.users),
            cosines=interest_cosines(directions, self.active),
            overlaps=list_overlaps(self.own_lists, self.active),
            hits=hits_by_interest(lists.rows, lists.interests, self.targets, self.active.shape[1]),
            coverage=len(np.unique(listed)) / self.model.manifest.num_items,
            diversities=category_diversities(categories),
            pairs=strongest_pairs(directions, self.active, places),
        )


@dataclass(frozen=True)
class Diagnosis:
    num_users: int
    cosines: np.ndarray
    """One for each user who has two active interests or more, as are `overlaps` and `pairs`."""
    overlaps: np.ndarray
    pairs: np.ndarray
    hits: np.ndarray
    """How many targets each interest put into the merged lists."""
    coverage: float
    diversities: np.ndarray

    @property
    def has_several_interests(self) -> bool:
        return len(self.pairs) > 0

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "cosine": _mean(self.cosines),
            "overlap": _mean(self.overlaps),
            "hits_by_interest": self.hits.tolist(),
            "coverage": self.coverage,
            "category_diversity": _mean(self.diversities),
        }


def interest_cosines(directions: np.ndarray, active: np.ndarray) -> np.ndarray:
    """The mean cosine between a user's unit vectors `[B, K, D]`."""
    return _mean_over_pairs(directions @ directions.mT, active)


def list_overlaps(lists: np.ndarray, active: np.ndarray) -> np.ndarray:
    """The mean share of common items between a user's lists `[B, K, N]`, padded with -1."""
    shares = np.zeros((*active.shape, active.shape[1]))
    for first, second in combinations(range(active.shape[1]), 2):
        both = np.sort(np.hstack([lists[:, first], lists[:, second]]))
        common = ((both[:, 1:] == both[:, :-1]) & (both[:, 1:] >= 0)).sum(1)
        shares[:, first, second] = 2 * common / (both >= 0).sum(1).clip(min=1)
    return _mean_over_pairs(shares, active)


def hits_by_interest(
    rows: np.ndarray, interests: np.ndarray, targets: Ragged, num_interests: int
) -> np.ndarray:
    """Credit each target in the lists `[B, N]` to the interest that fetched it."""
    listed = (np.arange(len(rows))[:, None] << 32) + rows
    hit = np.isin(listed, (targets.owners() << 32) + targets.flat()) & (interests >= 0)
    return np.bincount(interests[hit], minlength=num_interests)


def category_diversities(categories: np.ndarray) -> np.ndarray:
    """ComiRec's diversity of lists `[B, N]`: the share of pairs of items that differ in category.

    Items with no category, -1, are left out, and so are lists with fewer than two others.
    """
    return _mean_over_pairs(categories[:, :, None] != categories[:, None], categories >= 0)


def strongest_pairs(vectors: np.ndarray, active: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """The two strongest active vectors `[users, 2, D]` of each user who has two."""
    order = np.argsort(np.where(active, -strength, 1), kind="stable")[:, :2]
    return np.take_along_axis(vectors, order[..., None], 1)[active.sum(1) > 1]


def _mean_over_pairs(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The mean of `values [B, n, n]` above the diagonal, for each row with a pair `present`."""
    pairs = np.triu(present[:, :, None] & present[:, None], 1)
    counts = pairs.sum((1, 2))
    return (values * pairs).sum((1, 2))[counts > 0] / counts[counts > 0]


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
