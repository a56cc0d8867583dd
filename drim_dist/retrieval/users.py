"""Users as a model sees them, from a caller's own ids or from any prepared dataset."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from drim_dist.data.dataset import Dataset
from drim_dist.data.ids import IdIndex, feature_name
from drim_dist.errors import InputError
from drim_dist.models.saved import SavedModel
from drim_dist.ragged import Ragged


@dataclass(frozen=True)
class Request:
    """One user, in the caller's own ids. Those that the model does not know are passed over."""

    history: Sequence[Any]
    """Item ids, oldest first."""
    user_id: Any = None
    profile: Mapping[str, Any] | None = None
    """A value, or a list of values, for each column of `--users`."""
    exclude: Sequence[Any] = ()
    """Items to leave out of this list, whether or not seen ones are kept."""


@dataclass(frozen=True)
class Users:
    """B users, in the model's rows."""

    histories: Ragged
    profiles: Ragged
    user_rows: np.ndarray
    unwanted: Ragged

    def __len__(self) -> int:
        return len(self.histories)

    def select(self, which: np.ndarray | slice) -> Self:
        return type(self)(
            self.histories.select(which),
            self.profiles.select(which),
            self.user_rows[which],
            self.unwanted.select(which),
        )

    def batches(self, size: int) -> list[Self]:
        return [self.select(slice(start, start + size)) for start in range(0, len(self), size)]

    def excluded(self, keep_seen: bool) -> Ragged:
        if keep_seen:
            return self.unwanted
        if not len(self.unwanted.values):
            return self.histories
        both = (self.histories, self.unwanted)
        order = np.argsort(np.concatenate([each.owners() for each in both]), kind="stable")
        values = np.concatenate([each.flat() for each in both])[order]
        return Ragged.from_lengths(values, self.histories.lengths + self.unwanted.lengths)


class Vocabulary:
    """The ids that a model knows."""

    def __init__(self, model: SavedModel) -> None:
        self.items = IdIndex(model.item_ids)
        self.profiles = IdIndex(model.profile_names)
        self.users = IdIndex(model.user_ids)

    @cached_property
    def item_values(self) -> np.ndarray:
        """The item ids as NumPy holds them, which is quicker for a few at a time."""
        return self.items.ids.to_numpy(zero_copy_only=False)

    def match(self, requests: Sequence[Request]) -> Users:
        user_rows = np.full(len(requests), -1, np.int32)
        if named := [at for at, each in enumerate(requests) if each.user_id is not None]:
            user_rows[named] = self.users.rows([requests[at].user_id for at in named])
        return Users(
            _known(self.items, [each.history for each in requests]),
            _known(self.profiles, [_feature_names(each.profile or {}) for each in requests]),
            user_rows,
            _known(self.items, [each.exclude for each in requests]),
        )


class MatchedDataset:
    """A dataset, perhaps newer than the model, matched to it by the user's own ids."""

    def __init__(self, dataset: Dataset, vocabulary: Vocabulary) -> None:
        self.dataset = dataset
        self.item_rows = vocabulary.items.rows(dataset.item_ids)
        self._profile_rows = vocabulary.profiles.rows(dataset.profiles.names)
        self._user_rows = vocabulary.users.rows(dataset.user_ids)

    def users(self, rows: np.ndarray, histories: Ragged) -> Users:
        """The dataset's users at `rows`, with these `histories` of its items."""
        return Users(
            histories.mapped(self.item_rows),
            self.dataset.profiles.rows.select(rows).mapped(self._profile_rows),
            self._user_rows[rows],
            Ragged.empty(len(rows)),
        )


def check_shares_items(dataset: Dataset, vocabulary: Vocabulary) -> None:
    if (vocabulary.items.rows(dataset.item_ids) < 0).all():
        raise InputError(
            f"The model knows none of the {dataset.num_items:,} items in {dataset.location}. "
            "Use data with the item ids that it was trained on, or train on this data."
        )


def _known(index: IdIndex, lists: Sequence[Sequence[Any]]) -> Ragged:
    """The rows of the ids that `index` holds."""
    for each in lists:
        if isinstance(each, str | bytes) or not isinstance(each, Sized):
            raise InputError(f"{each!r} is not a list of item ids. Pass [{each!r}].")
    offsets = np.array([0, *accumulate(map(len, lists))])
    if not offsets[-1]:
        return Ragged.from_offsets(np.empty(0, np.int32), offsets)
    found = Ragged.from_offsets(index.rows([value for each in lists for value in each]), offsets)
    return found if found.values.min() >= 0 else found.known()


def _feature_names(profile: Mapping[str, Any]) -> list[str]:
    if not isinstance(profile, Mapping):
        raise InputError(f"{profile!r} is not a profile. Pass a dict from column to value.")
    return [
        feature_name(column, value)
        for column, values in profile.items()
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    ]
