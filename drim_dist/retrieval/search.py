"""What every index is asked and what it answers, and how a large question is divided."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from typing import Protocol, Self

import numpy as np
import torch

from drim_dist.ragged import Ragged
from drim_dist.retrieval.merge import Candidates, merge_candidates


@dataclass(frozen=True)
class Probes:
    """The part of a clustered index to search."""

    queries: Ragged
    """For each cluster, the interests that visit it, as `user * K + interest`, ascending."""
    floors: np.ndarray | None = None
    """For each user, the score below which nothing is wanted."""


@dataclass(frozen=True)
class Queries:
    """The interests of B users, and the items that they may be given. Rows are the catalogue's."""

    vectors: np.ndarray
    """float32 `[B, K, D]`."""
    active: np.ndarray
    """bool `[B, K]`."""
    excluded: Ragged
    allowed: np.ndarray | None = None
    """A mask over the whole catalogue, shared by all users."""
    probes: Probes | None = None

    def __len__(self) -> int:
        return len(self.vectors)

    def select(self, users: np.ndarray | slice) -> Self:
        return replace(
            self,
            vectors=self.vectors[users],
            active=self.active[users],
            excluded=self.excluded.select(users),
        )

    def following(self, probes: Probes) -> Self:
        return type(self)(self.vectors, self.active, self.excluded, self.allowed, probes)

    def by_interest(self) -> Self:
        """B × K users with one interest each."""
        num_users, num_interests, dimension = self.vectors.shape
        return replace(
            self,
            vectors=self.vectors.reshape(-1, 1, dimension),
            active=self.active.reshape(-1, 1),
            excluded=self.excluded.select(np.repeat(np.arange(num_users), num_interests)),
        )


class Index(Protocol):
    """A catalogue or a shard of one, here or on another machine."""

    def search(self, queries: Queries, top_n: int) -> Candidates:
        """Each user's `top_n` eligible items, by their best inner product with an active interest.

        That equals fetching N for each interest and merging the K × N. Any thread may call it.
        """
        ...


class ShardedIndex:
    """Shards that hold different items, searched at the same time."""

    def __init__(self, shards: Sequence[Index]) -> None:
        self.shards = shards

    def search(self, queries: Queries, top_n: int) -> Candidates:
        with ThreadPoolExecutor(len(self.shards)) as pool:
            lists = pool.map(lambda shard: shard.search(queries, top_n), self.shards)
            return reduce(lambda merged, more: merge_candidates([merged, more], top_n), lists)


def retrieve(
    index: Index,
    vectors: np.ndarray | torch.Tensor,
    active: np.ndarray | torch.Tensor,
    excluded: Ragged,
    top_n: int,
) -> Candidates:
    """Each user's `top_n` items outside `excluded`, for interests `[B, K, D]` and their mask."""
    vectors = torch.as_tensor(vectors).float().numpy(force=True)
    return index.search(
        Queries(vectors, torch.as_tensor(active).numpy(force=True), excluded), top_n
    )


def in_batches(
    search: Callable[[Queries, int], Candidates],
    queries: Queries,
    top_n: int,
    batch_size: int,
    num_threads: int = 1,
) -> Candidates:
    """Search at most `batch_size` users at a time, on several threads."""
    if len(queries) == 0:
        return Candidates.empty(0, top_n)
    if len(queries) <= batch_size:
        return search(queries, top_n)
    starts = range(0, len(queries), batch_size)
    batches = [queries.select(slice(start, start + batch_size)) for start in starts]
    with ThreadPoolExecutor(num_threads) as pool:
        return Candidates.joined(list(pool.map(lambda batch: search(batch, top_n), batches)))
