"""A user's profile as a bag of rows of the user table: profile values first, then user ids."""

import numpy as np
import torch

from drim_dist.ops.bags_reference import Bags
from drim_dist.ragged import Ragged

MAX_PROFILE_VALUES = 64


def profile_bags(profiles: Ragged, num_values: int, user_rows: np.ndarray | None) -> Bags:
    """Equal weights on what is known of each user. A user row of -1 is unknown."""
    rows = profiles.padded(int(np.clip(profiles.lengths.max(initial=0), 0, MAX_PROFILE_VALUES)))
    if user_rows is not None:
        rows = np.column_stack([rows, np.where(user_rows < 0, -1, num_values + user_rows)])
    if not rows.shape[1]:
        rows = np.full((len(rows), 1), -1)
    known = (rows >= 0).astype(np.float32)
    weights = known / np.maximum(known.sum(1, keepdims=True), 1)
    return Bags(torch.from_numpy(rows.clip(0).astype(np.int32)), torch.from_numpy(weights))
