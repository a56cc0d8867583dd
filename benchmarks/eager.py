"""The baselines: DRIM in eager PyTorch, tuned as far as padded batches allow.

Interests lie before ages, so that the softmax vectorises. The first round's shares come from a
table, early rounds record no gradient, and a mask is applied only where there is padding.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from drim_dist.config import Settings
from drim_dist.models.capsules import SEPARATOR_WEIGHTS
from drim_dist.ops.routing_reference import EPSILON, Windows, squash
from drim_dist.training.examples import Batch


def pad(events: Tensor, windows: Windows, length: int) -> tuple[Tensor, Tensor]:
    """The windows as `[B, L, D]`, and their mask `[B, 1, L]`. Padding holds arbitrary rows."""
    ages = torch.arange(length, device=events.device)
    rows = (windows.ends[:, None] - 1 - ages).clamp_(min=0)
    mask = (ages < windows.lengths[:, None, None]).float()
    return events.index_select(0, rows.flatten()).unflatten(0, rows.shape), mask


def route(
    votes: Tensor, logits: Tensor, weights: Tensor | None, active: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Three rounds and the `div` loss. `logits` and `weights` broadcast to `[B, K, L]`."""

    def capsules_of(agreement: Tensor) -> Tensor:
        shares = agreement.softmax(-2) if weights is None else agreement.softmax(-2) * weights
        return squash(torch.bmm(shares.expand(len(votes), -1, -1), votes))

    with torch.no_grad():
        agreement = torch.baddbmm(logits, capsules_of(logits), votes.mT)
        agreement.baddbmm_(capsules_of(agreement), votes.mT)
    capsules = capsules_of(agreement)

    # The cosines of all pairs add up to half of |Σ u|² - Σ |u|².
    units = capsules * (capsules.square().sum(-1, keepdim=True) + EPSILON).rsqrt()
    cosines = units.sum(1).square().sum(-1) - units.square().sum((1, 2))
    count = logits.shape[-2]
    if active is None:
        return capsules, cosines / max(count * (count - 1), 1)
    return capsules, cosines / (active * (active - 1)).clamp(min=1)


class Table:
    """Row-wise Adagrad on the distinct rows of a batch. It is less work than the presets' Adam."""

    def __init__(self, num_rows: int, dimension: int) -> None:
        self.weight = torch.empty(num_rows, dimension).normal_(0, 0.05)
        self.squares = torch.zeros(num_rows)

    def look_up(self, rows: Tensor) -> Tensor:
        self.rows, places = rows.unique(return_inverse=True)
        self.vectors = self.weight.index_select(0, self.rows).requires_grad_()
        return self.vectors.index_select(0, places)

    def update(self, rate: float = 0.05) -> None:
        gradients = self.vectors.grad
        squares = self.squares[self.rows] + gradients.square().mean(1)
        self.squares[self.rows] = squares
        scales = -rate / (squares.sqrt() + 1e-8)
        self.weight.index_add_(0, self.rows, gradients.mul_(scales[:, None]))


class PaperModel(nn.Module):
    """`drim-div` as the paper presets have it, with its own optimisers."""

    def __init__(self, settings: Settings, num_users: int, num_items: int) -> None:
        super().__init__()
        self.settings, width = settings, settings.dimension
        self.users, self.items = Table(num_users, width), Table(num_items, width)
        self.logits = torch.randn(settings.num_interests, settings.history_length)
        self.bilinear = nn.Linear(width, width, bias=False)
        self.profile = nn.Linear(width, 2 * width)
        self.hidden = nn.Linear(width, 2 * width, bias=False)
        self.output = nn.Linear(2 * width, width)
        self.optimiser = torch.optim.Adam(self.parameters(), settings.learning_rate, fused=True)

    def step(self, batch: Batch, event_rows: Tensor) -> float:
        size, (num_interests, length) = len(batch.targets), self.logits.shape
        drawn = torch.randint(len(self.items.weight), (size * self.settings.negatives,))
        vectors = self.items.look_up(torch.cat([event_rows, drawn]))
        events, negatives = vectors.split([len(event_rows), len(drawn)])
        targets = events.index_select(0, batch.targets)

        active = (batch.lengths + 0.5).log2().long().clamp(1, num_interests)
        windows = Windows(batch.targets, batch.lengths, active)
        barred = torch.where(windows.active(num_interests), 0, -math.inf)
        votes, mask = pad(self.bilinear(events), windows, length)
        capsules, separations = route(votes, self.logits + barred[..., None], mask, active)

        context = self.profile(self.users.look_up(batch.user_rows))
        with torch.no_grad():
            interests = self._fuse(capsules, context[:, None])
            picked = ((interests * targets[:, None]).sum(-1) + barred).max(1).indices
        picked += num_interests * torch.arange(size)
        queries = self._fuse(capsules.flatten(0, 1).index_select(0, picked), context)
        candidates = torch.cat([targets[:, None], negatives.unflatten(0, (size, -1))], 1)
        scores = (candidates * queries[:, None]).sum(-1)
        loss = functional.cross_entropy(scores, torch.zeros_like(picked))
        (loss + SEPARATOR_WEIGHTS["div"] * separations.mean()).backward()

        self.optimiser.step()
        self.optimiser.zero_grad()
        self.items.update()
        self.users.update()
        return loss.item()

    def _fuse(self, capsules: Tensor, context: Tensor) -> Tensor:
        return self.output(self.hidden(capsules).add_(context).relu_())
