"""The matching loss: the target picks its interest, which then faces a sampled softmax."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Sampled(NamedTuple):
    """Items in a softmax: `[B]` targets, and `[M]` shared or `[B, M]` negatives."""

    rows: Tensor
    vectors: Tensor
    log_expected: Tensor
    """The log of how often a draw of M negatives holds the item, on average."""


def pick_interest(interests: Tensor, active: Tensor, targets: Tensor) -> Tensor:
    """Label-aware readout: for each example, the active interest that scores its target best."""
    return (interests * targets[:, None]).sum(-1).masked_fill_(~active, -math.inf).max(1).indices


def sampled_softmax(queries: Tensor, targets: Sampled, negatives: Sampled) -> Tensor:
    """Each example's loss `[B]`.

    Dividing each negative's term by its expected count makes their sum an unbiased estimate of
    the sum over all other items. A negative that is the example's own target is left out.
    """
    if negatives.rows.ndim == 1:
        logits = torch.addmm(-negatives.log_expected, queries, negatives.vectors.T)
    else:
        logits = (queries[:, None] * negatives.vectors).sum(-1) - negatives.log_expected
    logits = logits.masked_fill_(targets.rows[:, None] == negatives.rows, -1e9)
    return torch.nn.functional.softplus(logits.logsumexp(1) - (queries * targets.vectors).sum(-1))
