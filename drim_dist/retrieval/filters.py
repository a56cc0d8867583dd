"""The items that a user may not be given, in the form that compiled loops read."""

from typing import NamedTuple

import numba
import numpy as np

from drim_dist.ops.simd import device_function
from drim_dist.ragged import Ragged


class Filters(NamedTuple):
    excluded: np.ndarray
    """Each user's rows, ascending, between two `offsets`."""
    offsets: np.ndarray
    allowed: np.ndarray
    """A mask over the catalogue. It is empty when every item is allowed."""


def make_filters(excluded: Ragged, allowed: np.ndarray | None = None) -> Filters:
    rows = np.asarray(excluded.values, np.int32)
    everything = np.empty(0, bool)
    return Filters(
        *_sort_each(rows, excluded.starts, excluded.ends),
        everything if allowed is None else allowed,
    )


@numba.njit(nogil=True, cache=True)
def _sort_each(
    values: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.zeros(len(starts) + 1, np.int64)
    for user in range(len(starts)):
        offsets[user + 1] = offsets[user] + ends[user] - starts[user]
    ascending = np.empty(offsets[-1], np.int32)
    for user in range(len(starts)):
        own = ascending[offsets[user] : offsets[user + 1]]
        for at in range(len(own)):
            own[at] = values[starts[user] + at]
        own.sort()
    return ascending, offsets


@numba.njit(inline="always")
def excluded_for(filters: Filters, user: int) -> np.ndarray:
    return filters.excluded[filters.offsets[user] : filters.offsets[user + 1]]


@device_function
def is_eligible(row: int, excluded: np.ndarray, allowed: np.ndarray) -> bool:
    """The binary search in `excluded` has no branch to mispredict."""
    if row < 0 or (len(allowed) > 0 and not allowed[row]):
        return False
    low, size = 0, len(excluded)
    while size > 1:
        half = size >> 1
        low += half * (excluded[low + half] <= row)
        size -= half
    return size == 0 or excluded[low] != row


@numba.njit(nogil=True, cache=True)
def eligible(rows: np.ndarray, filters: Filters) -> np.ndarray:
    """Which of each user's `rows [B, N]` pass the filters."""
    passed = np.empty(rows.shape, np.bool_)
    for user in range(len(rows)):
        excluded = excluded_for(filters, user)
        for place in range(rows.shape[1]):
            passed[user, place] = is_eligible(rows[user, place], excluded, filters.allowed)
    return passed


@numba.njit(nogil=True, cache=True)
def first_eligible(ranking: np.ndarray, filters: Filters, top_n: int) -> np.ndarray:
    """For each user, the first `top_n` rows of a shared `ranking` that pass, padded with -1."""
    rows = np.full((len(filters.offsets) - 1, top_n), -1, np.int32)
    for user in range(len(rows)):
        excluded, count = excluded_for(filters, user), 0
        for row in ranking:
            if count == top_n:
                break
            if is_eligible(row, excluded, filters.allowed):
                rows[user, count] = row
                count += 1
    return rows
