"""Why an item is in a list: the history items that weigh most in the interest that found it."""

import numpy as np
import pyarrow as pa

from drim_dist.models.saved import SavedModel
from drim_dist.ragged import Ragged
from drim_dist.retrieval.merge import Candidates

NUM_REASONS = 3


def reasons(model: SavedModel, histories: Ragged, lists: Candidates) -> pa.Array:
    """A list of item ids for each candidate, heaviest first. The fallback's lists are empty."""
    weights = model.contributions(histories)
    num_interests, width = weights.shape[1:]
    recent = histories.last(width)
    owners = np.repeat(recent.owners(), num_interests)
    ages = np.repeat(recent.lengths.cumsum(), recent.lengths) - 1 - np.arange(recent.lengths.sum())
    interests = np.tile(np.arange(num_interests), len(ages))
    heaviest = _heaviest(
        owners * num_interests + interests,
        np.repeat(recent.flat(), num_interests),
        weights[recent.owners(), :, ages].ravel(),
        num_groups=len(histories) * num_interests + 1,
    )
    users, places = np.nonzero(lists.rows >= 0)
    found_by = lists.interests[users, places]
    chosen = heaviest.select(np.where(found_by < 0, -1, users * num_interests + found_by))
    offsets = np.concatenate([[0], chosen.lengths.cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, model.item_ids.take(chosen.flat()))


def _heaviest(groups: np.ndarray, rows: np.ndarray, weights: np.ndarray, num_groups: int) -> Ragged:
    """Each group's rows with the most weight. A repeated row's weights add up."""
    fed = weights > 0
    pairs, which = np.unique((groups[fed] << 32) + rows[fed], return_inverse=True)
    pairs = pairs[np.lexsort((-np.bincount(which, weights[fed]), pairs >> 32))]
    ranked = Ragged.from_lengths(
        pairs.astype(np.int32), np.bincount(pairs >> 32, minlength=num_groups)
    )
    return Ragged(
        ranked.values, ranked.starts, np.minimum(ranked.ends, ranked.starts + NUM_REASONS)
    )
