"""Search on a CPU: the inner products, the filters and the K × N merge in one pass.

The scan goes cluster by cluster, so that items are read from memory once for a whole batch. A
user's interests share one heap, whose worst score is the floor that any later item must reach.
"""

from typing import NamedTuple

import numba
import numpy as np
import torch

from drim_dist.ops.simd import device_function, lowest_bit
from drim_dist.ops.tiles import PANEL, TILE, pack, score_panels
from drim_dist.ragged import Ragged
from drim_dist.retrieval.filters import Filters, excluded_for, is_eligible, make_filters
from drim_dist.retrieval.merge import LOW_BITS, Candidates, ordered_bits
from drim_dist.retrieval.search import Probes, Queries, in_batches

BLOCK = 20
"""Panels scored at a time. They stay in the second-level cache while every query passes."""
USERS_IN_CACHE = 256
NO_KEY = np.iinfo(np.int64).min

Route = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The values, starts and ends of `Probes.queries`."""


class Items(NamedTuple):
    """Item vectors in panels, cluster after cluster."""

    panels: np.ndarray
    """float32 `[P, D, PANEL]`."""
    rows: np.ndarray
    """Each place's row in the catalogue, or -1 in the unused end of a cluster's last panel."""
    offsets: np.ndarray
    """Each cluster's first panel."""


class Heaps(NamedTuple):
    keys: np.ndarray
    """Each user's best `ranking_keys` so far `[B, N]`, with the worst of them first."""
    interests: np.ndarray
    floors: np.ndarray


class Scratch(NamedTuple):
    """The arguments of `score_panels`, then a block's items that reached one user's floor."""

    tile: np.ndarray
    floors: np.ndarray
    scores: np.ndarray
    hits: np.ndarray
    best: np.ndarray
    winners: np.ndarray
    """For each place in the block, the interest that scored `best`, or -1."""
    staged: np.ndarray
    """The places that have a winner."""


class ScanIndex:
    """The items from `first_row` on. With each one's cluster, it also follows `Probes`."""

    def __init__(
        self,
        vectors: np.ndarray,
        first_row: int = 0,
        clusters: np.ndarray | None = None,
        num_clusters: int = 1,
    ) -> None:
        clusters = np.zeros(len(vectors), np.int32) if clusters is None else clusters
        sizes = np.bincount(clusters, minlength=num_clusters)
        offsets = np.concatenate([[0], np.cumsum(-(-sizes // PANEL))])
        shifts = np.repeat(offsets[:-1] * PANEL - (np.cumsum(sizes) - sizes), sizes)
        slots = np.empty(len(vectors), np.int64)
        slots[np.argsort(clusters, kind="stable")] = np.arange(len(vectors)) + shifts
        rows = np.full(offsets[-1] * PANEL, -1, np.int32)
        rows[slots] = first_row + np.arange(len(vectors))
        # torch aligns its arrays to cache lines, so that no vector load straddles two.
        panels = torch.zeros(offsets[-1], vectors.shape[1], PANEL).numpy()
        pack(np.ascontiguousarray(vectors, np.float32), slots, panels)
        self.items = Items(panels, rows, offsets)

    def search(self, queries: Queries, top_n: int) -> Candidates:
        if queries.probes is not None:
            return self._follow(queries, queries.probes, top_n)
        return in_batches(self._everything, queries, top_n, USERS_IN_CACHE, torch.get_num_threads())

    def _everything(self, queries: Queries, top_n: int) -> Candidates:
        active = queries.active.ravel().nonzero()[0].astype(np.int32)
        starts = np.zeros(len(self.items.offsets) - 1, np.int64)
        return self._follow(queries, Probes(Ragged(active, starts, starts + len(active))), top_n)

    def _follow(self, queries: Queries, probes: Probes, top_n: int) -> Candidates:
        visits, filters = probes.queries, make_filters(queries.excluded, queries.allowed)
        vectors = np.ascontiguousarray(queries.vectors, np.float32)
        floors = probes.floors if probes.floors is not None else np.empty(0, np.float32)
        route = (visits.values, visits.starts, visits.ends)
        return Candidates(*_search(self.items, vectors, route, floors, filters, top_n))


@numba.njit(nogil=True, cache=True)
def _search(
    items: Items,
    vectors: np.ndarray,
    route: Route,
    floors: np.ndarray,
    filters: Filters,
    top_n: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, scores and interests of `Candidates`."""
    shape = (len(vectors), top_n)
    rising = floors.copy() if len(floors) else np.full(len(vectors), -np.inf, np.float32)
    heaps = Heaps(np.full(shape, NO_KEY), np.full(shape, -1, np.int32), rising)
    _scan(items, vectors, route, filters, heaps)
    rows, scores = np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
    for user in range(len(vectors)):
        keys, interests = heaps.keys[user], heaps.interests[user]
        for last in range(top_n - 1, -1, -1):
            worst, interest = keys[0], interests[0]
            _replace_worst(keys, interests, last, keys[last], interests[last])
            interests[last] = interest
            if worst != NO_KEY:
                rows[user, last], scores[user, last] = ~worst & LOW_BITS, _score_of(worst)
    return rows, scores, heaps.interests


@numba.njit(nogil=True, cache=True)
def _scan(items: Items, vectors: np.ndarray, route: Route, filters: Filters, heaps: Heaps) -> None:
    visitors, starts, ends = route
    scratch = Scratch(
        np.zeros((TILE, vectors.shape[2]), np.float32),
        np.zeros(TILE, np.float32),
        np.empty((BLOCK, TILE, PANEL), np.float32),
        np.empty((BLOCK, TILE), np.uint32),
        np.empty(BLOCK * PANEL, np.float32),
        np.full(BLOCK * PANEL, -1, np.int32),
        np.empty(BLOCK * PANEL, np.int32),
    )
    for cluster in range(len(starts)):
        if starts[cluster] < ends[cluster]:
            queries, end = visitors[starts[cluster] : ends[cluster]], items.offsets[cluster + 1]
            for block in range(items.offsets[cluster], end, BLOCK):
                size = min(BLOCK, end - block)
                _scan_block(items, block, size, vectors, queries, filters, heaps, scratch)


@device_function
def _scan_block(
    items: Items,
    block: int,
    size: int,
    vectors: np.ndarray,
    queries: np.ndarray,
    filters: Filters,
    heaps: Heaps,
    scratch: Scratch,
) -> None:
    """Pass `queries`, a tile at a time, over `size` panels from `block` on."""
    num_interests, rows, num_staged = vectors.shape[1], items.rows[block * PANEL :], 0
    tile, floors = scratch.tile, scratch.floors
    for first in range(0, len(queries), TILE):
        count = min(TILE, len(queries) - first)
        for q in range(count):
            user, interest = divmod(queries[first + q], num_interests)
            floors[q] = heaps.floors[user]
            for axis in range(vectors.shape[2]):
                tile[q, axis] = vectors[user, interest, axis]
        score_panels(items.panels, block, size, tile, floors, scratch.scores, scratch.hits)
        for q in range(count):
            user, interest = divmod(queries[first + q], num_interests)
            num_staged = _stage(scratch, num_staged, size, q, interest)
            after = first + q + 1
            if num_staged and (after == len(queries) or queries[after] // num_interests != user):
                _offer(heaps, filters, user, rows, scratch, num_staged)
                num_staged = 0


@device_function
def _stage(scratch: Scratch, num_staged: int, size: int, q: int, interest: int) -> int:
    """Note the hits of the tile's query `q`, where no earlier interest scored as well."""
    for at in range(size):
        mask = np.int64(scratch.hits[at, q])
        while mask:
            lane = lowest_bit(mask)
            mask &= mask - 1
            place, score = at * PANEL + lane, scratch.scores[at, q, lane]
            if scratch.winners[place] < 0:
                scratch.staged[num_staged] = place
                num_staged += 1
            elif score <= scratch.best[place]:
                continue
            scratch.best[place], scratch.winners[place] = score, interest
    return num_staged


@device_function
def _offer(
    heaps: Heaps, filters: Filters, user: int, rows: np.ndarray, scratch: Scratch, num_staged: int
) -> None:
    """Move the staged items that are eligible into a user's heap."""
    keys, interests, excluded = heaps.keys[user], heaps.interests[user], excluded_for(filters, user)
    for place in scratch.staged[:num_staged]:
        row, interest = rows[place], scratch.winners[place]
        scratch.winners[place] = -1
        bits = np.float32(scratch.best[place]).view(np.int32)
        key = (_ordered_bits(bits) << 32) | (~row & LOW_BITS)
        if key > keys[0] and is_eligible(row, excluded, filters.allowed):
            _replace_worst(keys, interests, len(keys), key, interest)
    if keys[0] != NO_KEY:
        heaps.floors[user] = _score_of(keys[0])


_ordered_bits = device_function(ordered_bits)


@device_function
def _score_of(key: int) -> np.float32:
    return np.int32(_ordered_bits(key >> 32)).view(np.float32)


@device_function
def _replace_worst(
    keys: np.ndarray, interests: np.ndarray, size: int, key: int, interest: int
) -> None:
    place, child, last = 0, 1, size - 1
    while child <= last:
        child += keys[min(child + 1, last)] < keys[child]
        if keys[child] >= key:
            break
        keys[place], interests[place] = keys[child], interests[child]
        place, child = child, 2 * child + 1
    keys[place], interests[place] = key, interest
