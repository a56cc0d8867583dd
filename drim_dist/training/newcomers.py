"""Keep items that have attributes but no training events from crowding the lists.

They are never negatives, so nothing in training stops their scores from passing everyone else's.
"""

import numpy as np
import torch
from torch import Tensor

from drim_dist.ragged import Ragged
from drim_dist.retrieval.exact import ExactIndex
from drim_dist.retrieval.merge import Candidates, merge_candidates
from drim_dist.retrieval.search import Queries
from drim_dist.training.network import Network

TOP_N, MOST_PLACES = 50, 0.1
"""Newcomers may take this share of the places in lists of this length."""
SAMPLE_USERS = 1000


def fair_catalogue(network: Network, interests: Tensor, active: Tensor) -> tuple[int, Tensor]:
    """`Network.catalogue`, with the newcomers' vectors shortened as far as these users need."""
    first_row, vectors = network.catalogue()
    is_new = network.item_counts == 0
    if not (len(network.attribute_names) and is_new.any()):
        return first_row, vectors
    index = ExactIndex(vectors, first_row)
    step = -(-len(interests) // SAMPLE_USERS)
    sample = interests[::step].numpy(force=True), active[::step].numpy(force=True)

    def best(allowed: np.ndarray) -> Candidates:
        found = index.search(Queries(*sample, Ragged.empty(len(sample[0])), allowed), TOP_N)
        return merge_candidates(network.world.gather(found), TOP_N)

    own = torch.from_numpy(is_new[first_row : first_row + len(vectors)]).to(vectors.device)
    vectors[own] *= largest_factor(best(is_new).scores, best(~is_new).scores)
    return first_row, vectors


def largest_factor(newcomers: np.ndarray, others: np.ndarray) -> float:
    """What the newcomers' scores may be multiplied by, from each side's best scores `[B, N]`.

    A user's j-th best newcomer is in the list if it beats the j-th last of the others.
    """
    rivals = others[:, ::-1]
    contested = (newcomers > rivals) & (rivals > 0)
    factors = np.divide(rivals, newcomers, out=np.ones_like(rivals), where=contested)
    return float(np.quantile(factors, MOST_PLACES, method="lower"))
