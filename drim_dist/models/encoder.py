"""The user side of every model: an extractor's capsules, fused with the profile by an MLP."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from drim_dist.config import Settings
from drim_dist.models.capsules import DynamicRouting
from drim_dist.models.comirec import PositionalRouting, SelfAttention
from drim_dist.models.extractor import Extractor
from drim_dist.models.youtube import MeanPooling
from drim_dist.ops import fusion_numba, fusion_reference
from drim_dist.ops.fusion_reference import Fusion, normalise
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
    num_active: Tensor
    pulls: Tensor
    """For a history of each length: its active interests, and how far they move to their mean."""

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

        lengths = torch.arange(settings.history_length + 1)
        wanted = lengths if settings.active_interests == "all" else (lengths + 0.5).log2().long()
        self.register_buffer("num_active", wanted.clamp(1, self.extractor.num_interests), False)
        # A short history is weak evidence of several tastes.
        halfway = settings.shrinkage**2
        self.register_buffer("pulls", halfway / (halfway + lengths.square() + EPSILON), False)

    def forward(
        self, events: Tensor, windows: Windows, profiles: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The interests `[B, K, D]`, and the mask `[B, K]` of the active ones."""
        capsules, _ = self.extractor(events, windows)
        interests = fusion_reference.interests(
            capsules, windows, self._context(profiles), self.fusion, self.pulls[windows.lengths]
        )
        return interests, windows.active(self.extractor.num_interests)

    def read_out(
        self, capsules: Tensor, windows: Windows, profiles: Tensor | None, targets: Tensor
    ) -> Tensor:
        """Each example's active interest `[B, D]` that best scores its target."""
        ops = fusion_numba if self.settings.fused_on(capsules.device.type) else fusion_reference
        return ops.read_out(capsules, windows, self._context(profiles), self.fusion, targets)

    def windows(self, ends: Tensor, lengths: Tensor) -> Windows:
        return Windows(ends, lengths, self.num_active.index_select(0, lengths))

    @property
    def fusion(self) -> Fusion:
        layers, settings = (self.hidden.weight, self.output.weight, self.output.bias), self.settings
        return Fusion(*layers, settings.blend, settings.residual, settings.similarity == "cosine")

    def comparable(self, vectors: Tensor) -> Tensor:
        """Vectors whose inner product is the model's similarity."""
        return normalise(vectors) if self.settings.similarity == "cosine" else vectors

    def _context(self, profiles: Tensor | None) -> Tensor:
        """The part of the MLP's first layer that a user's interests share."""
        if self.profile is None or profiles is None:
            return self.hidden.bias[None]
        return nn.functional.linear(profiles, self.profile.weight, self.hidden.bias)


def new_encoder(settings: Settings, has_profiles: bool) -> Encoder:
    """An encoder whose starting weights depend on the seed alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        return Encoder(settings, has_profiles)
