"""ComiRec's two extractors (Cen et al., 2020)."""

import math

import torch
from torch import Tensor, nn

from drim_dist.config import Settings
from drim_dist.models.extractor import PaddedExtractor
from drim_dist.ops.routing_reference import Windows, squash


class PositionalRouting(PaddedExtractor):
    """ComiRec-DR: one matrix for each position and interest, and routing from zero logits."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.rounds, width = settings.routing_rounds, settings.dimension
        noise = torch.randn(settings.history_length, width, self.num_interests * width)
        # Around the identity, as MIND's matrix starts. The noise is what tells interests apart.
        identities = torch.eye(width).repeat(1, self.num_interests)
        self.matrices = nn.Parameter(identities + 0.3 * noise / math.sqrt(width))

    def pool(self, events: Tensor, windows: Windows, width: int) -> tuple[Tensor, Tensor]:
        history, mask = windows.padded(events, width)
        votes = (history + self.positions[:width]).transpose(0, 1) @ self.matrices[:width]
        votes = votes.unflatten(2, (self.num_interests, -1)).permute(1, 2, 0, 3).contiguous()
        gains = self.log_gains[:width].exp().T * mask[:, None]
        active = windows.active(self.num_interests)[..., None].expand_as(gains)
        with torch.no_grad():
            agreement = torch.where(active, 0.0, -math.inf)
            for _ in range(self.rounds - 1):
                capsules = squash((agreement.softmax(1) * gains)[:, :, None] @ votes)
                agreement = agreement + (capsules @ votes.mT)[:, :, 0]
        shares = agreement.softmax(1) * gains
        return squash(shares[:, :, None] @ votes)[:, :, 0], shares.mT


class SelfAttention(PaddedExtractor):
    """ComiRec-SA: `A = softmax over positions of W2 tanh(W1 (E + P))`, and `V = A E`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.positions.requires_grad_()
        self.hidden = nn.Linear(settings.dimension, settings.dimension, bias=False)
        self.heads = nn.Linear(settings.dimension, self.num_interests, bias=False)
        nn.init.normal_(self.hidden.weight)

    def project(self, events: Tensor) -> Tensor:
        return torch.cat([events, self.hidden(events)], 1)

    def pool(self, events: Tensor, windows: Windows, width: int) -> tuple[Tensor, Tensor]:
        padded, mask = windows.padded(events, width)
        history, hidden = padded.chunk(2, -1)
        logits = self.heads((hidden + self.hidden(self.positions[:width])).tanh())
        logits = (logits + self.log_gains[:width]).masked_fill(~mask[..., None], -1e9)
        shares = logits.softmax(1) * mask[..., None] * windows.active(self.num_interests)[:, None]
        return shares.mT @ history, shares
