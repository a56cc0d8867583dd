"""An inverted-file index that visits, for each user, as many clusters as that user needs.

An item of a cluster with centre `c` and radius `r` scores at most `q·c + |q| r`, and nearly always
far less. A first pass over the most promising clusters gives a floor: the N-th best score. The
second visits every cluster with `q·c + reach |q| r` above that floor. All of a user's interests
share the floor, so a weak one costs little. A filter lowers it, so lists are always refilled.
"""

from dataclasses import dataclass

import numba
import numpy as np
import torch

from drim_dist.ops.simd import lowest_bit
from drim_dist.ops.tiles import PANEL, TILE, score_panels
from drim_dist.ragged import Ragged
from drim_dist.retrieval.merge import Candidates
from drim_dist.retrieval.scan import ScanIndex
from drim_dist.retrieval.search import Index, Probes, Queries, in_batches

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
        first, visits = self.first_pass(queries, max(top_n, TUNED_TOP_N))
        lists = Candidates(*(array[:, :top_n] for array in first))
        if len(users := self.widen(visits, queries, first)):
            # Their first clusters are scanned again, which costs less than a merge.
            theirs = visits.reshape(len(queries), -1)[users].reshape(-1, visits.shape[1])
            probes = Probes(self.by_cluster(theirs), first.scores[users, -1])
            lists.put(users, self.items.search(queries.select(users).following(probes), top_n))
        return lists

    def first_pass(self, queries: Queries, top_n: int) -> tuple[Candidates, np.ndarray]:
        """The lists from the best clusters, and a bit for each interest and cluster visited."""
        seen = queries.excluded
        unfiltered = Queries(queries.vectors, queries.active, seen.last(0))
        nearest = self._centres.search(unfiltered, FIRST_PASS_CLUSTERS * -(-top_n // TUNED_TOP_N))
        visits = np.zeros((queries.active.size, len(self._bounds)), np.uint32)
        wanted = FIRST_PASS_ITEMS_A_PLACE * top_n + seen.lengths
        _mark_nearest(visits, nearest.rows, nearest.interests, self.sizes, wanted)
        return self.items.search(queries.following(Probes(self.by_cluster(visits))), top_n), visits

    def widen(self, visits: np.ndarray, queries: Queries, first: Candidates) -> np.ndarray:
        """Add the clusters within reach to `visits`, and return the users who gain any."""
        vectors = np.ascontiguousarray(queries.vectors, np.float32)
        active, floors = queries.active.ravel().nonzero()[0], first.scores[:, -1].copy()
        return _mark_within_reach(visits, self._bounds, vectors, active, floors).nonzero()[0]

    def by_cluster(self, visits: np.ndarray) -> Ragged:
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
def _mark_within_reach(
    visits: np.ndarray,
    bounds: np.ndarray,
    vectors: np.ndarray,
    active: np.ndarray,
    floors: np.ndarray,
) -> np.ndarray:
    """Visit the clusters where `[q, |q|] · [c, reach r]` reaches the floor. Mark who gains one."""
    gained = np.zeros(len(vectors), np.bool_)
    _, num_interests, dimension = vectors.shape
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
        score_panels(bounds, 0, len(bounds), tile, tile_floors, scores, hits)
        for q, query in enumerate(queries):
            new = np.uint32(0)
            for panel in range(len(bounds)):
                new |= hits[panel, q] & ~visits[query, panel]
                visits[query, panel] |= hits[panel, q]
            gained[query // num_interests] |= new != 0
    return gained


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
                lane = lowest_bit(mask)
                mask &= mask - 1
                lanes[lane, counts[lane]] = query
                counts[lane] += 1
        for lane in range(PANEL):
            start = offsets[panel * PANEL + lane]
            for at in range(counts[lane]):
                visitors[start + at] = lanes[lane, at]
            offsets[panel * PANEL + lane + 1], counts[lane] = start + counts[lane], 0
    return visitors, offsets
