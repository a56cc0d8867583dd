"""Exact search with no faiss: PyTorch on a GPU, and the fused scan on a CPU."""

import numpy as np
import torch
from torch import Tensor

from drim_dist.retrieval.merge import Candidates, ranking_keys
from drim_dist.retrieval.scan import ScanIndex
from drim_dist.retrieval.search import Index, Queries

GROUP = 64
"""Items that compete as one in the first of two selections."""
SCORES_AT_ONCE = 1 << 29


class ExactIndex:
    """The items `[n, D]` from `first_row` on, searched on the device that holds them."""

    def __init__(self, vectors: Tensor, first_row: int = 0) -> None:
        vectors = vectors.detach().float()
        self._index: Index = (
            ScanIndex(vectors.numpy(), first_row)
            if vectors.is_cpu
            else TorchIndex(vectors, first_row)
        )

    def search(self, queries: Queries, top_n: int) -> Candidates:
        return self._index.search(queries, top_n)


class TorchIndex:
    """Matrix products in float32, on any device. It is also the reference for the scan.

    The top N lie within the N groups of items that have the highest maxima. So the scores are
    written once and read once, and `topk`, which is far slower than a maximum, sees few of them.
    """

    def __init__(self, vectors: Tensor, first_row: int = 0) -> None:
        self.first_row, self.num_items = first_row, len(vectors)
        self.vectors = torch.nn.functional.pad(vectors, (0, 0, 0, -len(vectors) % GROUP))

    def search(self, queries: Queries, top_n: int) -> Candidates:
        lists = Candidates.empty(len(queries), top_n)
        users = np.flatnonzero(queries.active.any(1))
        if len(users) and self.num_items:
            lists.put(users, self._search_active(queries.select(users), top_n))
        return lists.keeping(lists.scores > -np.inf)

    def _search_active(self, queries: Queries, top_n: int) -> Candidates:
        """Copy everything to the device first, so that the loop never waits for the host."""
        num_users, num_interests = queries.active.shape
        # An inactive interest stands in for the user's first active one, so it adds nothing.
        labels = np.where(
            queries.active, np.arange(num_interests), queries.active.argmax(1)[:, None]
        )
        vectors = self._here(np.take_along_axis(queries.vectors, labels[..., None], 1))
        owners, rows = queries.excluded.owners(), queries.excluded.flat() - self.first_row
        ours = (rows >= 0) & (rows < self.num_items)
        owners, excluded = owners[ours], self._here(np.stack([owners[ours], rows[ours]]))
        blocked = self._blocked(queries.allowed)

        batch_size = max(1, SCORES_AT_ONCE // (num_interests * len(self.vectors)))
        batches = []
        for start in range(0, num_users, batch_size):
            scores = vectors[start : start + batch_size] @ self.vectors.T
            pairs = excluded[:, slice(*np.searchsorted(owners, [start, start + batch_size]))]
            scores[pairs[0] - start, :, pairs[1]] = scores.new_full((), -torch.inf)
            batches.append(_select(scores.index_fill_(2, blocked, -torch.inf), top_n))
        rows, best, winners = (torch.cat(each).cpu().numpy() for each in zip(*batches, strict=True))
        return Candidates(rows + self.first_row, best, np.take_along_axis(labels, winners, 1))

    def _blocked(self, allowed: np.ndarray | None) -> Tensor:
        blocked = np.arange(len(self.vectors)) >= self.num_items
        if allowed is not None:
            blocked[: self.num_items] = ~allowed[self.first_row :][: self.num_items]
        return self._here(np.flatnonzero(blocked))

    def _here(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.vectors.device)


def _select(scores: Tensor, top_n: int) -> tuple[Tensor, Tensor, Tensor]:
    """The columns, scores and interests of each user's best in `scores [B, K, n]`."""
    maxima = scores.unflatten(2, (-1, GROUP)).amax(3).amax(1)
    groups = _top(maxima, torch.arange(maxima.shape[1], device=scores.device), top_n)
    columns = (groups[..., None] * GROUP + torch.arange(GROUP, device=scores.device)).flatten(1)
    best, interests = scores.gather(2, columns[:, None].expand(-1, scores.shape[1], -1)).max(1)
    places = _top(best, columns, top_n)
    return columns.gather(1, places), best.gather(1, places), interests.gather(1, places)


def _top(scores: Tensor, rows: Tensor, top_n: int) -> Tensor:
    keys = ranking_keys((scores + 0.0).view(torch.int32).long(), rows)  # Adding 0 turns -0 into 0.
    return keys.topk(min(top_n, keys.shape[1])).indices
