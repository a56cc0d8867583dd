"""Hit rate, recall and NDCG of ranked lists."""

import numpy as np

from drim_dist.ragged import Ragged

METRICS = ("hit_rate", "recall", "ndcg")


def per_user(rows: np.ndarray, targets: Ragged, top_n: int) -> dict[str, np.ndarray]:
    """Each user's metrics over the first `top_n` of `rows [B, N]`, in which -1 is padding.

    A repeated target counts once. One that can be in no list, such as a row past the catalogue's
    end, is a miss. NDCG's ideal list has `min(targets, top_n)` hits.
    """
    num_users = len(rows)
    wanted = np.unique((targets.owners() << 32) + targets.flat())
    num_targets = np.bincount((wanted + (1 << 31)) >> 32, minlength=num_users).clip(min=1)
    listed = (np.arange(num_users)[:, None] << 32) + rows[:, :top_n]
    found = np.append(wanted, -1)[np.searchsorted(wanted, listed)]
    hits = (found == listed) & (rows[:, :top_n] >= 0)
    gains = 1 / np.log2(np.arange(top_n) + 2)
    ideal = gains.cumsum()[num_targets.clip(max=top_n) - 1]
    return {
        "hit_rate": hits.any(1).astype(np.float64),
        "recall": hits.sum(1) / num_targets,
        "ndcg": hits @ gains[: hits.shape[1]] / ideal,
    }
