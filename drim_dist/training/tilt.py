"""Lean the lists toward popular items, where validation shows that it clearly pays.

A rare item's vector rests on few events, so a high score for it is more often chance. An item's
scores are multiplied by its count to the power `tilt`, which keeps them inner products.
"""

from dataclasses import replace

import numpy as np

from drim_dist.data.dataset import HeldOut
from drim_dist.evaluation.metrics import per_user
from drim_dist.models.saved import SavedModel
from drim_dist.ragged import Ragged
from drim_dist.retrieval.merge import Candidates
from drim_dist.training.network import Network
from drim_dist.training.shelf import Shelf
from drim_dist.training.task import Material
from drim_dist.training.validation import TOP_N, held_out_queries

TILTS = (0.0, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.0)
MIN_GAIN = 0.05
"""Smaller gains on validation often do not carry over to later events."""
POOL_TILT, POOL_SIZE = 0.08, 250
"""One search fetches a pool for each user, and each tilt only reorders it."""


def choose_tilt(network: Network, shelf: Shelf, material: Material) -> float:
    """With nothing held out, as in `refresh`, the earlier model's choice stands."""
    if material.settings.popularity_tilt is not None:
        return material.settings.popularity_tilt
    if material.validation:
        return _validated(network, shelf, material.validation)
    earlier = material.task.warm_start
    return SavedModel(earlier).manifest.popularity_tilt if earlier else 0.0


def tilted_scales(counts: np.ndarray, tilt: float) -> np.ndarray:
    """Each item's factor. It is 1 for a typical event's item, and for an item with no events."""
    logs = np.log1p(counts)
    return np.exp(tilt * (logs - np.average(logs, weights=counts)) * (counts > 0), dtype=np.float32)


def _validated(network: Network, shelf: Shelf, held_out: HeldOut) -> float:
    counts = network.item_counts
    queries = replace(held_out_queries(network, held_out), allowed=counts > 0)
    pool = shelf.search(queries, POOL_SIZE, tilted_scales(counts, POOL_TILT))
    ndcgs = {
        tilt: _ndcg(pool, tilted_scales(counts, tilt - POOL_TILT), held_out.targets)
        for tilt in TILTS
    }
    best = max(TILTS, key=ndcgs.__getitem__)
    return best if ndcgs[best] > (1 + MIN_GAIN) * ndcgs[0] else 0.0


def _ndcg(pool: Candidates, scales: np.ndarray, targets: Ragged) -> float:
    order = np.argsort(-pool.scores * scales[pool.rows])[:, :TOP_N]
    return per_user(np.take_along_axis(pool.rows, order, 1), targets, TOP_N)["ndcg"].mean()
