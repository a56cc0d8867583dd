"""Keep items that have attributes but no training events from crowding the lists.

They are never negatives, so nothing in training stops their scores from passing everyone else's.
"""

from dataclasses import replace

import numpy as np

from drim_dist.retrieval.search import Queries
from drim_dist.training.network import Network
from drim_dist.training.shelf import Shelf

TOP_N, MOST_PLACES = 50, 0.1
"""Newcomers may take this share of the places in lists of this length."""
SAMPLE_USERS = 1000


def fair_scales(network: Network, shelf: Shelf, users: Queries, scales: np.ndarray) -> np.ndarray:
    """The items' `scales`, with the newcomers' lowered as far as these users need."""
    is_new = network.item_counts == 0
    if not (len(network.attribute_names) and is_new.any()):
        return scales
    sample = users.select(slice(None, None, -(-len(users) // SAMPLE_USERS)))
    newcomers, others = (
        shelf.search(replace(sample, allowed=allowed), TOP_N, scales).scores
        for allowed in (is_new, ~is_new)
    )
    return np.where(is_new, largest_factor(newcomers, others) * scales, scales)


def largest_factor(newcomers: np.ndarray, others: np.ndarray) -> float:
    """What the newcomers' scores may be multiplied by, from each side's best scores `[B, N]`.

    A user's j-th best newcomer is in the list if it beats the j-th last of the others.
    """
    rivals = others[:, ::-1]
    contested = (newcomers > rivals) & (rivals > 0)
    factors = np.divide(rivals, newcomers, out=np.ones_like(rivals), where=contested)
    return float(np.quantile(factors, MOST_PLACES, method="lower"))
