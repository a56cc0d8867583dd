"""Trading score for variety: a quota for each interest, and ComiRec's greedy aggregation."""

import numba
import numpy as np

from drim_dist.retrieval.merge import Candidates
from drim_dist.retrieval.search import Index, Queries


def diversified(
    index: Index, queries: Queries, top_n: int, categories: np.ndarray, weight: float, quota: int
) -> Candidates:
    """Fetch N items for each interest, and pick N of the K × N, one at a time.

    Each interest's best `quota` items are sure of a place. Each pick maximises
    `score + weight × (chosen items of another category)`. Items with no category share one.
    """
    found = index.search(queries.by_interest(), top_n)
    shape = (*queries.active.shape, top_n)
    rows, scores = found.rows.reshape(shape), found.scores.reshape(shape)
    labels = np.broadcast_to(np.arange(shape[1], dtype=np.int32)[:, None], shape)
    width = shape[1] * top_n
    pool = Candidates(*(array.reshape(-1, width) for array in (rows, scores, labels)))
    order = np.argsort(~pool.keys, kind="stable")
    reserved = np.take_along_axis(_reserve(rows, quota).reshape(-1, width), order, 1)
    pool = pool.reordered(order)
    groups = categories[pool.rows].astype(np.int64) + 1
    places = _pick(pool.rows, pool.scores, groups, reserved, float(weight), top_n)
    return pool.reordered(places.clip(min=0)).keeping(places >= 0)


@numba.njit(nogil=True, cache=True)
def _reserve(rows: np.ndarray, quota: int) -> np.ndarray:
    """Let the interests take turns at their best item in `rows [B, K, N]` that is still free."""
    num_users, num_interests, top_n = rows.shape
    reserved = np.zeros(rows.shape, np.bool_)
    for user in range(num_users):
        taken, depths = {np.int32(-1)}, np.zeros(num_interests, np.int64)
        for turn in range(min(quota, top_n) * num_interests):
            k = turn % num_interests
            while depths[k] < top_n and rows[user, k, depths[k]] in taken:
                depths[k] += 1
            if depths[k] < top_n and len(taken) <= top_n:
                taken.add(rows[user, k, depths[k]])
                reserved[user, k, depths[k]] = True
    return reserved


@numba.njit(nogil=True, cache=True)
def _pick(
    rows: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    reserved: np.ndarray,
    weight: float,
    top_n: int,
) -> np.ndarray:
    """The places picked from each user's pool, which is sorted by score, padded with -1."""
    places = np.full((len(rows), top_n), -1, np.int64)
    chosen_in = np.zeros(groups.max() + 1, np.int64)
    for user in range(len(rows)):
        waiting = _distinct(rows[user], reserved[user])
        free = top_n - reserved[user].sum()
        for rank in range(min(top_n, len(waiting))):
            # Every other category's count is the rank less this one's, so only this one's matters.
            best, best_value = 0, -np.inf
            for at, place in enumerate(waiting):
                if scores[user, place] <= best_value:
                    break
                value = scores[user, place] - weight * chosen_in[groups[user, place]]
                if value > best_value and (free > 0 or reserved[user, place]):
                    best, best_value = at, value
            places[user, rank] = place = waiting.pop(best)
            chosen_in[groups[user, place]] += 1
            free -= not reserved[user, place]
        for group in groups[user]:
            chosen_in[group] = 0
    return places


@numba.njit(nogil=True, cache=True)
def _distinct(rows: np.ndarray, reserved: np.ndarray) -> list[int]:
    """One place for each item: that which is reserved, or else its first."""
    listed, places = {np.int32(-1)}, []
    for place in range(len(rows)):
        if reserved[place]:
            listed.add(rows[place])
    for place in range(len(rows)):
        if reserved[place] or rows[place] not in listed:
            listed.add(rows[place])
            places.append(place)
    return places
