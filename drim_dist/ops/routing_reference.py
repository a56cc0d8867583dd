"""Capsule routing and the separators in plain PyTorch: the definition that the kernels match."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Separator = Literal["none", "div", "mean", "entropy"]

EPSILON = 1e-9
"""Added under each square root, so that a zero capsule has a finite gradient."""


@dataclass(frozen=True)
class Routing:
    """The settings of one routing call."""

    rounds: int = 3
    separator: Separator = "none"
    temperature: float = 1.0
    """τ of `entropy`."""


@dataclass(frozen=True)
class Windows:
    """Example `b` reads `lengths[b]` rows of the events, up to but not including `ends[b]`.

    All three are int64 `[B]`. Windows may overlap, and a length may be 0. It is at most L.
    """

    ends: Tensor
    lengths: Tensor
    num_active: Tensor
    """How many of the K interests the example uses, from 1 to K."""

    def select(self, which: Tensor) -> "Windows":
        return Windows(self.ends[which], self.lengths[which], self.num_active[which])

    def padded(self, events: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """The windows as `[B, width, D]`, newest first and padded with zeros, and their mask."""
        ages = torch.arange(width, device=events.device)
        mask = ages < self.lengths[:, None]
        rows = torch.where(mask, self.ends[:, None] - ages, 0)
        with_zero_row = torch.cat([events.new_zeros(1, events.shape[1]), events])
        return torch.nn.functional.embedding(rows, with_zero_row), mask

    def active(self, num_interests: int) -> Tensor:
        """The `[B, K]` mask of interests in use."""
        return torch.arange(num_interests, device=self.ends.device) < self.num_active[:, None]


def route(
    events: Tensor,
    windows: Windows,
    positions: Tensor,
    logits: Tensor,
    gains: Tensor,
    routing: Routing,
) -> tuple[Tensor, Tensor]:
    """See `drim_dist.ops.routing.route`."""
    votes, shares = assign(events, windows, positions, logits, gains, routing.rounds)
    capsules = squash(shares.mT @ votes)
    return capsules, separation(capsules, windows.active(logits.shape[1]), routing)


def assign(
    events: Tensor, windows: Windows, positions: Tensor, logits: Tensor, gains: Tensor, rounds: int
) -> tuple[Tensor, Tensor]:
    """The votes `[B, L, D]`, and each one's weight `[B, L, K]` in the last round's sums."""
    history, mask = windows.padded(events, len(positions))
    votes = history + positions
    with torch.no_grad():
        agreement = logits.masked_fill(~windows.active(logits.shape[1])[:, None], -math.inf)
        for _ in range(rounds - 1):
            shares = agreement.softmax(-1) * mask[..., None] * gains
            agreement = agreement + votes @ squash(shares.mT @ votes).mT
    return votes, agreement.softmax(-1) * mask[..., None] * gains


def squash(sums: Tensor) -> Tensor:
    """`z |z| / (1 + |z|²)`: the same direction, with a length below 1."""
    squares = sums.square().sum(-1, keepdim=True)
    return sums * ((squares + EPSILON).sqrt() / (1 + squares))


def separation(capsules: Tensor, active: Tensor, routing: Routing) -> Tensor:
    """Each example's diversity loss `[B]` over its active capsules. It is 0 with only one."""
    if routing.separator == "none":
        return capsules.new_zeros(len(capsules))
    count = active.sum(-1)

    def mean(values: Tensor) -> Tensor:
        return (values * active[..., None]).sum(1, keepdim=True) / count[:, None, None]

    if routing.separator == "mean":
        return -mean((capsules - mean(capsules)).square()).sum((1, 2))
    units = capsules * (capsules.square().sum(-1, keepdim=True) + EPSILON).rsqrt()
    if routing.separator == "div":
        pairs = (active[:, :, None] & active[:, None]).triu(1)
        return (units @ units.mT * pairs).sum((1, 2)) / (count * (count - 1) // 2).clamp(min=1)
    spread = (units * (math.sqrt(units.shape[-1]) / routing.temperature)).softmax(-1)
    return (mean(_entropy_terms(spread)) - _entropy_terms(mean(spread))).sum((1, 2))


def _entropy_terms(probabilities: Tensor) -> Tensor:
    return -probabilities * (probabilities + EPSILON).log()
