"""The catalogue as training searches it: each rank holds a share of the items."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from drim_dist.retrieval.exact import ExactIndex
from drim_dist.retrieval.merge import Candidates, merge_candidates
from drim_dist.retrieval.search import Queries
from drim_dist.training.world import World


@dataclass(frozen=True)
class Shelf:
    """This rank's item vectors, from `first_row` on. All ranks call `search` together."""

    world: World
    first_row: int
    vectors: Tensor

    def own(self, values: np.ndarray) -> Tensor:
        """This rank's part of an array with a value for each item."""
        return self.vectors.new_tensor(values[self.first_row :][: len(self.vectors)])

    def search(self, queries: Queries, top_n: int, scales: np.ndarray) -> Candidates:
        """The best items of all ranks, with each one's scores multiplied by its scale."""
        index = ExactIndex(self.vectors * self.own(scales)[:, None], self.first_row)
        return merge_candidates(self.world.gather(index.search(queries, top_n)), top_n)
