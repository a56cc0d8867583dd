"""From histories to lists. Evaluation, export and serving all come through here."""

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from drim_dist.errors import InputError
from drim_dist.hardware import local_device
from drim_dist.models.finished import Interests
from drim_dist.models.saved import SavedModel
from drim_dist.retrieval.catalogue import Catalogue
from drim_dist.retrieval.diversity import diversified
from drim_dist.retrieval.eligibility import Popularity, allowed_items
from drim_dist.retrieval.explanation import reasons
from drim_dist.retrieval.merge import Candidates
from drim_dist.retrieval.options import ListOptions, RecommendOptions, SearchOptions
from drim_dist.retrieval.search import Index, Queries
from drim_dist.retrieval.users import Request, Users, Vocabulary
from drim_dist.storage import Where

__all__ = ["Recommender", "Request"]

USERS_AT_ONCE = 16_384
PLACES_AT_ONCE = 1 << 21
ENCODED_AT_ONCE = 256
"""On a CPU, few enough histories to stay in cache."""


class Recommender:
    """A saved model and its index. It never changes, so any number of threads may share it."""

    def __init__(
        self,
        model: SavedModel,
        catalogue: Catalogue,
        allowed: np.ndarray | None = None,
        shards: Sequence[Index] | None = None,
    ) -> None:
        self.model, self.catalogue, self.allowed = model, catalogue, allowed
        self.index = catalogue.open(shards)
        self.vocabulary = Vocabulary(model)
        self.popularity = Popularity(model.item_counts, allowed)
        self.device = catalogue.device if shards is None else "cpu"

    @classmethod
    def load(cls, run: Where, *, measured: bool = False, **options: Any) -> Self:
        """Load a run's newest model or, with `measured`, the one that saw no held-out events.

        The options are those of `SearchOptions`. `allow` and `block` may be files or lists of ids.
        """
        search = SearchOptions.parse(**options)
        model = SavedModel.of_run(run, measured=measured)
        catalogue = Catalogue.choose(model, search, local_device(search.device))
        return cls(model, catalogue).restricted(search.allow, search.block)

    def restricted(self, allow: Any = None, block: Any = None) -> Self:
        """A recommender with other allow and block lists, which shares this model and index."""
        num_items = self.model.manifest.num_items
        other = copy(self)
        other.allowed = allowed_items(self.vocabulary.items, num_items, allow, block)
        other.popularity = Popularity(self.model.item_counts, other.allowed)
        return other

    def warm_up(self) -> None:
        """Load and compile now what the first requests would otherwise wait for."""
        known = Request(self.model.item_ids[:1].to_pylist(), user_id="", profile={"": ""})
        for quota in (0, 1):
            self.answer(
                [known, Request([])], RecommendOptions.parse(interest_quota=quota, explain=True)
            )

    def recommend(
        self,
        histories: Mapping[Any, Sequence[Any]],
        top_n: int = 10,
        *,
        profiles: Mapping[Any, Mapping[str, Any]] | None = None,
        exclude: Mapping[Any, Sequence[Any]] | None = None,
        **options: Any,
    ) -> pa.Table:
        """The table `user_id, item_id, rank, score, interest`, for each user id's history.

        `profiles` and `exclude` are keyed by user id too. The options are `RecommendOptions`.
        A user with no known item gets the popular items, with interest -1.
        """
        settings = RecommendOptions.parse(top_n=top_n, **options)
        user_ids = _user_ids(histories, profiles or {}, exclude or {})
        requests = [
            Request(history, user, (profiles or {}).get(user), (exclude or {}).get(user, ()))
            for user, history in histories.items()
        ]
        users = self.vocabulary.match(requests)
        lists = self.rank(users, settings.top_n, settings)
        return self.table(user_ids, users, lists, settings.explain)

    def answer(
        self, requests: Sequence[Request], options: RecommendOptions
    ) -> list[list[dict[str, Any]]]:
        """Each request's list as plain values, `item_id, score, interest`, with no table built."""
        users = self.vocabulary.match(requests)
        lists = self.rank(users, options.top_n, options)
        item_ids = self.vocabulary.item_values[lists.rows]
        answers = [
            [
                {"item_id": item_id, "score": score, "interest": interest}
                for item_id, row, score, interest in zip(*columns, strict=True)
                if row >= 0
            ]
            for columns in zip(*(each.tolist() for each in (item_ids, *lists)), strict=True)
        ]
        if options.explain:
            because = reasons(self.model, users.histories, lists).to_pylist()
            for item, ids in zip(chain.from_iterable(answers), because, strict=True):
                item["because"] = ids
        return answers

    def rank(self, users: Users, top_n: int, options: ListOptions) -> Candidates:
        """Each user's list, in the model's rows. It is no wider than the catalogue."""
        check_list_options(self.model, options)
        top_n = min(top_n, self.model.manifest.num_items)
        if not len(users):
            return Candidates.empty(0, top_n)
        size = users_at_once(top_n)
        if len(users) <= size:
            return self._rank(users, top_n, options)
        return Candidates.joined([self._rank(each, top_n, options) for each in users.batches(size)])

    def interests(self, users: Users) -> Interests:
        """The users' vectors. A user with no known item has no active interest."""
        size = ENCODED_AT_ONCE if self.device == "cpu" else USERS_AT_ONCE
        if len(users) > size:
            parts = [self.interests(batch) for batch in users.batches(size)]
            return Interests(*map(np.concatenate, zip(*parts, strict=True)))
        found = self.model.interests(users.histories, users.profiles, users.user_rows, self.device)
        return Interests(found.vectors, found.active & (users.histories.lengths > 0)[:, None])

    def table(self, user_ids: pa.Array, users: Users, lists: Candidates, explain: bool) -> pa.Table:
        listed = lists.rows >= 0
        owners, places = np.nonzero(listed)
        columns = {
            "user_id": user_ids.take(owners),
            "item_id": self.model.item_ids.take(lists.rows[listed]),
            "rank": (places + 1).astype(np.int32),
            "score": lists.scores[listed],
            "interest": lists.interests[listed],
        }
        if explain:
            columns["because"] = reasons(self.model, users.histories, lists)
        return pa.table(columns)

    def _rank(self, users: Users, top_n: int, options: ListOptions) -> Candidates:
        excluded = users.excluded(options.keep_seen)
        queries = Queries(*self.interests(users), excluded, self.allowed)
        if options.diversity or options.interest_quota:
            variety = (self.model.item_categories, options.diversity, options.interest_quota)
            lists = diversified(self.index, queries, top_n, *variety)
        else:
            lists = self.index.search(queries, top_n)
        if len(strangers := (users.histories.lengths == 0).nonzero()[0]):
            lists.put(strangers, self.popularity.lists(excluded.select(strangers), top_n))
        return lists


def model_label(model: SavedModel) -> dict[str, Any]:
    """Which model a result came from."""
    return {
        "name": model.manifest.settings.model,
        "folder": str(model.location),
        "fingerprint": model.manifest.fingerprint,
        "learnt_held_out": model.manifest.learnt_held_out,
    }


def users_at_once(top_n: int) -> int:
    """Enough users for search to be efficient, and few enough to bound its memory."""
    return min(USERS_AT_ONCE, PLACES_AT_ONCE // top_n)


def check_list_options(model: SavedModel, options: ListOptions) -> None:
    if options.diversity and not _has_categories(model):
        raise InputError(
            f"--diversity {options.diversity} needs item categories, and the model has none. "
            "Prepare the data with --items and a category column, or use --interest-quota."
        )


def _has_categories(model: SavedModel) -> bool:
    categories = model.item_categories
    return bool(categories[:1024].max() >= 0 or categories.max() >= 0)  # The first test is quick.


def _user_ids(histories: Mapping[Any, Any], *keyed_alike: Mapping[Any, Any]) -> pa.Array:
    if not isinstance(histories, Mapping):
        raise InputError("Histories must be a dict from user id to item ids: {'u1': ['sku1']}.")
    if strays := [user for each in keyed_alike for user in each if user not in histories]:
        raise InputError(
            f"{strays[0]!r} is in profiles or exclude, but has no history. "
            "Key both by user id, as in profiles={'u1': {'country': 'FR'}}."
        )
    ids = list(histories)
    try:
        return pa.array(ids)
    except (pa.ArrowException, OverflowError):  # One column has one type, and text holds any id.
        return pa.array(map(str, ids), pa.string())
