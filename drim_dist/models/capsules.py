"""MIND's dynamic routing. With a separator, it is DRIM."""

import torch
from torch import Tensor, nn

from drim_dist.config import Settings
from drim_dist.models.extractor import Extracted, Extractor
from drim_dist.ops.routing import route
from drim_dist.ops.routing_reference import Routing, Separator, Windows, assign

SEPARATOR_WEIGHTS = {"none": 0.0, "div": 0.7, "mean": 1.0, "entropy": 1.0}


class DynamicRouting(Extractor):
    logits: Tensor

    def __init__(self, settings: Settings, separator: Separator) -> None:
        super().__init__(settings)
        self.bilinear = nn.Linear(settings.dimension, settings.dimension, bias=False)
        nn.init.eye_(self.bilinear.weight)
        # Fixed and unequal: zeros would make all interests alike, and fresh noise serving random.
        self.register_buffer("logits", torch.randn(settings.history_length, self.num_interests))
        self.routing = Routing(settings.routing_rounds, separator, settings.separator_margin)
        self.backend = settings.kernels
        weight = settings.separator_weight
        self.separator_weight = SEPARATOR_WEIGHTS[separator] if weight is None else weight

    def forward(self, events: Tensor, windows: Windows) -> Extracted:
        votes, positions, logits, gains = self._inputs(events)
        capsules, separations = route(
            votes, windows, positions, logits, gains, self.routing, self.backend
        )
        return Extracted(capsules.to(events.dtype), self.separator_weight * separations)

    def shares(self, events: Tensor, windows: Windows) -> Tensor:
        votes, positions, logits, gains = self._inputs(events)
        return assign(votes, windows, positions, logits, gains, self.routing.rounds)[1]

    def _inputs(self, events: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        gains = self.log_gains.exp().float()
        return self.bilinear(events).float(), self.positions.float(), self.logits.float(), gains
