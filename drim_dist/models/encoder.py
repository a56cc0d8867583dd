"""The user side of every model: an extractor's capsules, fused with the profile by an MLP."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from drim_dist.config import Settings
from drim_dist.models.capsules import DynamicRouting
from drim_dist.models.comirec import PositionalRouting, SelfAttention
from drim_dist.models.extractor import Extractor
from drim_dist.models.youtube import MeanPooling
from drim_dist.ops.routing_reference import EPSILON, Windows

EXTRACTORS: dict[str, Callable[[Settings], Extractor]] = {
    "drim-div": partial(DynamicRouting, separator="div"),
    "drim-mean": partial(DynamicRouting, separator="mean"),
    "drim-entropy": partial(DynamicRouting, separator="entropy"),
    "mind": partial(DynamicRouting, separator="none"),
    "comirec-dr": PositionalRouting,
    "comirec-sa": SelfAttention,
    "youtube-dnn": MeanPooling,
    "popular": MeanPooling,
}


class Encoder(nn.Module):
    def __init__(self, settings: Settings, has_profiles: bool) -> None:
        super().__init__()
        self.settings = settings
        width = settings.dimension
        self.extractor = EXTRACTORS[settings.model](settings)
        self.hidden = nn.Linear(width, 2 * width)
        self.profile = nn.Linear(width, 2 * width, bias=False) if has_profiles else None
        self.output = nn.Linear(2 * width, width)
        if settings.residual:
            nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(
        self, events: Tensor, windows: Windows, profiles: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The interests `[B, K, D]`, and the mask `[B, K]` of the active ones."""
        capsules, _ = self.extractor(events, windows)
        interests = self._fuse(capsules + self._common(capsules, windows), self._context(profiles))
        active = windows.active(self.extractor.num_interests)
        if self.settings.shrinkage:
            # A short history is weak evidence of several tastes.
            mean = active[:, None].to(events.dtype) @ interests / windows.num_active[:, None, None]
            pull = 1 / (1 + (windows.lengths / self.settings.shrinkage).square())
            interests = interests.lerp(mean, pull[:, None, None].to(events.dtype))
        return interests, active

    def read_out(
        self, capsules: Tensor, windows: Windows, profiles: Tensor | None, targets: Tensor
    ) -> Tensor:
        """Label-aware readout: each example's active interest `[B, D]` that best scores its target.

        The others get no gradient, so only the picked one goes through the MLP with autograd.
        """
        count, num_interests, _ = capsules.shape
        common, context = self._common(capsules, windows), self._context(profiles)
        if num_interests > 1:
            with torch.no_grad():
                scores = (self._fuse(capsules + common, context) * targets[:, None]).sum(-1)
                picked = scores.masked_fill_(~windows.active(num_interests), -math.inf).max(1)[1]
                picked += num_interests * torch.arange(count, device=picked.device)
            capsules = capsules.flatten(0, 1).index_select(0, picked)[:, None]
        return self._fuse(capsules + common, context).squeeze(1)

    def windows(self, ends: Tensor, lengths: Tensor) -> Windows:
        most = self.extractor.num_interests
        if self.settings.active_interests == "all":
            return Windows(ends, lengths, lengths.clamp(1, most))
        return Windows(ends, lengths, (lengths + 0.5).log2().long().clamp(1, most))

    def _common(self, capsules: Tensor, windows: Windows) -> Tensor | float:
        """The taste that a user's interests share. Inactive capsules are zero."""
        if not self.settings.blend:
            return 0.0
        return (capsules.sum(1) * (self.settings.blend / windows.num_active[:, None]))[:, None]

    def _context(self, profiles: Tensor | None) -> Tensor:
        """The part of the MLP's first layer that a user's interests share."""
        if self.profile is None or profiles is None:
            return self.hidden.bias
        return nn.functional.linear(profiles, self.profile.weight, self.hidden.bias)[:, None]

    def _fuse(self, capsules: Tensor, context: Tensor) -> Tensor:
        """`MLP([capsule; profile])` for capsules `[B, any, D]`."""
        fused = self.output((capsules @ self.hidden.weight.T).add_(context).relu_())
        return self.comparable(fused + capsules if self.settings.residual else fused)

    def comparable(self, vectors: Tensor) -> Tensor:
        """Vectors whose inner product is the model's similarity."""
        if self.settings.similarity == "dot":
            return vectors
        return vectors * (vectors.norm(dim=-1, keepdim=True).square() + EPSILON).rsqrt()


def new_encoder(settings: Settings, has_profiles: bool) -> Encoder:
    """An encoder whose starting weights depend on the seed alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        return Encoder(settings, has_profiles)
