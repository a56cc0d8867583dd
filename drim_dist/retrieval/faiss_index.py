"""Everything that uses faiss: flat shards on a CPU or a GPU, and clustering."""

import threading
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from drim_dist.errors import InputError
from drim_dist.retrieval.filters import eligible, make_filters
from drim_dist.retrieval.merge import Candidates, merge_candidates
from drim_dist.retrieval.scan import ScanIndex
from drim_dist.retrieval.search import Queries, in_batches

MAX_RESULTS = 2048
"""The most that faiss gives for one query on a GPU."""
USERS_AT_ONCE = 4096
"""faiss leaves its BLAS for a far slower loop below 128,000 query coordinates."""
CLUSTERING_ROUNDS = 10


def has_faiss() -> bool:
    return find_spec("faiss") is not None


def num_faiss_gpus() -> int:
    return _faiss().get_num_gpus() if has_faiss() else 0


def _faiss() -> Any:
    if not has_faiss():
        raise InputError(
            "--engine faiss needs faiss. Run `pip install faiss-cpu`, or pass --engine builtin."
        )
    import faiss

    return faiss


class FaissIndex:
    """A flat inner-product index of the items from `first_row` on, on one GPU or on the CPU.

    On a GPU faiss ignores filters. So this fetches more than it needs, filters, and fetches deeper
    for the users whose lists are not yet certain. Past faiss's limit, the scan takes over.
    """

    def __init__(self, vectors: np.ndarray, first_row: int = 0, gpu: int | None = None) -> None:
        faiss = _faiss()
        self.vectors, self.first_row = vectors, first_row
        self.flat = faiss.IndexFlatIP(vectors.shape[1])
        if gpu is not None:
            self.resources = faiss.StandardGpuResources()
            self.flat = faiss.index_cpu_to_gpu(self.resources, gpu, self.flat)
        self.flat.add(vectors)
        self._one_at_a_time = threading.Lock()  # A GPU's resources are not thread-safe.

    def search(self, queries: Queries, top_n: int) -> Candidates:
        return in_batches(self._search, queries, top_n, USERS_AT_ONCE)

    @cached_property
    def _scan(self) -> ScanIndex:
        return ScanIndex(self.vectors, self.first_row)

    def _search(self, queries: Queries, top_n: int) -> Candidates:
        lists = Candidates.empty(len(queries), top_n)
        pending = np.flatnonzero(queries.active.any(1))
        depth = top_n + 1 + int(np.median(queries.excluded.lengths))
        while len(pending) and depth <= MAX_RESULTS:
            found, certain = self._fetch(queries.select(pending), top_n, depth)
            lists.put(pending, found)
            pending, depth = pending[~certain], 3 * depth
        if len(pending):
            lists.put(pending, self._scan.search(queries.select(pending), top_n))
        return lists

    def _fetch(self, queries: Queries, top_n: int, depth: int) -> tuple[Candidates, np.ndarray]:
        """The lists made from `depth` items an interest, and the mask of those that are final."""
        with self._one_at_a_time:
            scores, places = self.flat.search(queries.vectors[queries.active], depth)
        labels = np.broadcast_to(np.nonzero(queries.active)[1][:, None], places.shape)
        found = Candidates(places + self.first_row, scores, labels).keeping(places >= 0)
        each = Candidates.empty(queries.active.size, depth)
        each.put(np.flatnonzero(queries.active), found)
        unfetched_below = each.scores[:, -1].reshape(len(queries), -1).max(1)

        pool = Candidates(*(array.reshape(len(queries), -1) for array in each))
        passed = eligible(pool.rows, make_filters(queries.excluded, queries.allowed))
        lists = merge_candidates([pool.keeping(passed)], top_n)
        return lists, (lists.scores[:, -1] > unfetched_below) | np.isneginf(unfetched_below)


class Clustering:
    """k-means over a sample of the items."""

    def __init__(self, sample: np.ndarray, num_clusters: int) -> None:
        self._means = _faiss().Kmeans(
            sample.shape[1], num_clusters, niter=CLUSTERING_ROUNDS, min_points_per_centroid=1
        )
        self._means.train(sample)
        self.num_clusters = num_clusters

    def assign(self, vectors: np.ndarray) -> np.ndarray:
        return self._means.assign(vectors)[1].astype(np.int32)
