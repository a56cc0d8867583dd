"""What a shop could do with no model, scored beside every model."""

import numpy as np

from drim_dist.ragged import Ragged
from drim_dist.retrieval.eligibility import Popularity


def past_purchases(histories: Ragged, popularity: Popularity, top_n: int) -> np.ndarray:
    """Each user's own items, most often and then most lately bought first, then popular ones."""
    newest_first = ((histories.owners() << 32) + histories.flat())[::-1]
    pairs, ages, counts = np.unique(newest_first, return_index=True, return_counts=True)
    pairs = pairs[np.lexsort((ages, -counts, pairs >> 32))]
    if popularity.allowed is not None:
        pairs = pairs[popularity.allowed[pairs.astype(np.int32)]]
    lengths = np.bincount(pairs >> 32, minlength=len(histories))
    own = Ragged.from_lengths(pairs.astype(np.int32), lengths)
    both = np.hstack([own.padded(top_n), popularity.lists(own, top_n).rows])
    return np.take_along_axis(both, np.argsort(both < 0, kind="stable")[:, :top_n], 1)
