"""An inverted-file index that visits, for each user, as many clusters as that user needs.

An item of a cluster with centre `c` and radius `r` scores at most `q·c + |q| r`, and nearly always
far less. A first pass over the most promising clusters gives a floor: the N-th best score. The
second visits every cluster with `q·c + reach |q| r` above that floor. All of a user's interests
share the floor, so a weak one costs little. A filter lowers it, so lists are always refilled.
"""

from dataclasses import dataclass, replace

import numba
import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros

from drim_dist.ragged import Ragged
from drim_dist.retrieval.merge import Candidates, merge_candidates
from drim_dist.retrieval.scan import ScanIndex
from drim_dist.retrieval.search import Index, Probes, Queries, in_batches
from drim_dist.retrieval.tiles import PANEL, TILE, score_panel

TUNED_TOP_N = 100
"""Shorter lists are cut from one of this length, so they are as good, and agree with it."""
FIRST_PASS_CLUSTERS = 32
FIRST_PASS_ITEMS_A_PLACE = 30
USERS_AT_ONCE = 4096


@dataclass(frozen=True)
class Partition:
    """The catalogue's clusters. They do not depend on how it is sharded, so neither do results."""

    clusters: np.ndarray
    """Each item's cluster."""
    centres: np.ndarray
    radii: np.ndarray
    reach: float = 1.0
    recall: float = 1.0
    """The share of exact top-100 lists found, for users that `reach` was not tuned on."""
    share_scanned: float = 1.0
    """The work of those searches, as a share of exact search's."""


class ApproximateIndex:
    """Chooses the clusters to visit. `items` holds them, in any number of shards."""

    def __init__(self, partition: Partition, items: Index) -> None:
        self.items = items
        self.sizes = np.bincount(partition.clusters, minlength=len(partition.centres))
        self._centres = ScanIndex(partition.centres)
        bounds = np.column_stack([partition.centres, partition.reach * partition.radii])
        self._bounds = ScanIndex(bounds).items.panels

    def search(self, queries: Queries, top_n: int) -> Candidates:
        num_threads = torch.get_num_threads()
        batch_size = min(USERS_AT_ONCE, max(64, -(-len(queries) // num_threads)))
        return in_batches(self._search, queries, top_n, batch_size, num_threads)

    def _search(self, queries: Queries, top_n: int) -> Candidates:
        depth = max(top_n, TUNED_TOP_N)
        first, visited = self.first_pass(queries, depth)
        probes = self.second_probes(queries, first, visited)
        second = self.items.search(replace(queries, probes=probes), depth)
        return merge_candidates([first, second], top_n)

    def first_pass(self, queries: Queries, top_n: int) -> tuple[Candidates, np.ndarray]:
        """The lists from the best clusters, and the mask `[B × K, panels]` of those visits."""
        plain = Queries(queries.vectors, queries.active, Ragged.empty(len(queries)))
        nearest = self._centres.search(plain, FIRST_PASS_CLUSTERS * -(-top_n // TUNED_TOP_N))
        visited = np.zeros((queries.active.size, len(self._bounds)), np.uint32)
        wanted = FIRST_PASS_ITEMS_A_PLACE * top_n + queries.excluded.lengths
        _mark_nearest(visited, nearest.rows, nearest.interests, self.sizes, wanted)
        floors = np.full(len(queries), -np.inf, np.float32)
        probes = Probes(self._by_cluster(visited), floors)
        return self.items.search(replace(queries, probes=probes), top_n), visited

    def second_probes(self, queries: Queries, first: Candidates, visited: np.ndarray) -> Probes:
        floors = first.scores[:, -1].copy()
        vectors = np.ascontiguousarray(queries.vectors, np.float32)
        promising = _within_reach(self._bounds, vectors, np.flatnonzero(queries.active), floors)
        return Probes(self._by_cluster(promising & ~visited), floors)

    def _by_cluster(self, visits: np.ndarray) -> Ragged:
        visitors, offsets = _transpose(visits)
        return Ragged.from_offsets(visitors, offsets[: len(self.sizes) + 1])


@numba.njit(nogil=True, cache=True)
def _mark_nearest(
    visits: np.ndarray,
    clusters: np.ndarray,
    interests: np.ndarray,
    sizes: np.ndarray,
    wanted: np.ndarray,
) -> None:
    """Visit each user's `clusters`, under their `interests`, until they hold `wanted` items."""
    num_interests = len(visits) // len(clusters)
    for user in range(len(clusters)):
        held = 0
        for rank, cluster in enumerate(clusters[user]):
            if cluster < 0 or held >= wanted[user]:
                break
            query = user * num_interests + interests[user, rank]
            visits[query, cluster // PANEL] |= 1 << (cluster % PANEL)
            held += sizes[cluster]


@numba.njit(nogil=True, cache=True)
def _within_reach(
    bounds: np.ndarray, vectors: np.ndarray, active: np.ndarray, floors: np.ndarray
) -> np.ndarray:
    """A bit for each interest and cluster: whether `[q, |q|] · [c, reach r]` reaches the floor."""
    num_users, num_interests, dimension = vectors.shape
    visits = np.zeros((num_users * num_interests, len(bounds)), np.uint32)
    tile, tile_floors = np.zeros((TILE, dimension + 1), np.float32), np.zeros(TILE, np.float32)
    scores = np.empty((len(bounds), TILE, PANEL), np.float32)
    hits = np.empty((len(bounds), TILE), np.uint32)
    for first in range(0, len(active), TILE):
        queries = active[first : first + TILE]
        for q, query in enumerate(queries):
            user, interest = divmod(query, num_interests)
            square = 0.0
            for d in range(dimension):
                tile[q, d] = vectors[user, interest, d]
                square += tile[q, d] ** 2
            tile[q, dimension], tile_floors[q] = np.sqrt(square), floors[user]
        for panel in range(len(bounds)):
            score_panel(bounds, panel, tile, tile_floors, scores, hits, panel)
        for q, query in enumerate(queries):
            for panel in range(len(bounds)):
                visits[query, panel] = hits[panel, q]
    return visits


@numba.njit(nogil=True, cache=True)
def _transpose(visits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn each query's bits into each cluster's queries, and their offsets."""
    total = 0
    for word in visits.ravel():
        mask = np.int64(word)
        while mask:
            mask &= mask - 1
            total += 1
    visitors, offsets = np.empty(total, np.int32), np.zeros(visits.shape[1] * PANEL + 1, np.int64)
    lanes, counts = np.empty((PANEL, len(visits)), np.int32), np.zeros(PANEL, np.int64)
    for panel in range(visits.shape[1]):
        for query in range(len(visits)):
            mask = np.int64(visits[query, panel])
            while mask:
                lane = trailing_zeros(mask)
                mask &= mask - 1
                lanes[lane, counts[lane]] = query
                counts[lane] += 1
        for lane in range(PANEL):
            start = offsets[panel * PANEL + lane]
            for at in range(counts[lane]):
                visitors[start + at] = lanes[lane, at]
            offsets[panel * PANEL + lane + 1], counts[lane] = start + counts[lane], 0
    return visitors, offsets
