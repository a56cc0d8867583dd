"""An item's vector is a weighted bag of rows: its own, its neighbours' and its attributes'.

The item table holds the items' rows first, then the attributes'.
"""

import numpy as np
import torch

from drim_dist.ops.bags_reference import Bags
from drim_dist.training.neighbours import strongest_neighbours
from drim_dist.training.task import Material

MAX_ATTRIBUTES = 16
STRENGTH_POWER = 1.5
"""Above 1, so that a pair seen again and again outweighs many seen once."""
NEIGHBOURS_WEIGHT = 4.0
ATTRIBUTES_WEIGHT = 1.0
"""What each group weighs in all, beside 1 for the item's own row."""


def item_bags(material: Material) -> Bags:
    counts, settings = material.item_counts, material.settings
    # An item without training events has an untrained row, which would only add noise.
    own = np.arange(len(counts), dtype=np.int32)[:, None], (counts > 0)[:, None]
    groups = [(*own, 1.0)]
    if settings.neighbours:
        rows, strengths = strongest_neighbours(material.training, counts, settings.neighbours)
        groups.append((rows, strengths**STRENGTH_POWER, NEIGHBOURS_WEIGHT))
    if settings.attributes:
        lists = material.dataset.attributes.rows
        rows = lists.padded(min(lists.lengths.max(), MAX_ATTRIBUTES))
        groups.append((rows + len(counts), rows >= 0, ATTRIBUTES_WEIGHT))
    rows = np.hstack([rows for rows, _, _ in groups], dtype=np.int32)
    weights = _shares(np.hstack([_shares(strengths) * total for _, strengths, total in groups]))
    return Bags(torch.from_numpy(rows), torch.from_numpy(weights))


def _shares(strengths: np.ndarray) -> np.ndarray:
    """Scale each row to a sum of 1, unless it is all zeros."""
    strengths = strengths.astype(np.float32, copy=False)
    return strengths / strengths.sum(1, keepdims=True).clip(1e-30)
