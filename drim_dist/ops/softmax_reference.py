"""The sampled softmax in plain PyTorch."""

from typing import NamedTuple

import torch
from torch import Tensor

LEFT_OUT = -1e9
"""The logit of a negative that is the example's own target."""


class Negatives(NamedTuple):
    """`[M]` items that the batch shares, or `[B, M]` of each example's own."""

    rows: Tensor
    vectors: Tensor
    log_expected: Tensor
    """The log of how many times a draw of M holds the item, on average."""


def sampled_softmax(
    queries: Tensor, positives: Tensor, target_rows: Tensor, negatives: Negatives
) -> Tensor:
    """Each example's loss `[B]`, from its query `[B, D]` and its target's logit `[B]`.

    Dividing each negative's term by its expected count makes their sum an unbiased estimate of
    the sum over all other items.
    """
    if negatives.rows.ndim == 1:
        logits = torch.addmm(-negatives.log_expected, queries, negatives.vectors.T)
    else:
        logits = (queries[:, None] * negatives.vectors).sum(-1) - negatives.log_expected
    logits = logits.masked_fill_(target_rows[:, None] == negatives.rows, LEFT_OUT)
    return torch.nn.functional.softplus(logits.logsumexp(1) - positives)
