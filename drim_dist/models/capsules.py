"""MIND's dynamic routing. With a separator, it is DRIM."""

import numpy as np
import torch
from torch import Tensor, nn

from drim_dist.config import Settings
from drim_dist.models.extractor import Extracted, Extractor, OnArrays
from drim_dist.ops import routing_numba
from drim_dist.ops.routing import route
from drim_dist.ops.routing_reference import Routing, Separator, Windows, assign
from drim_dist.ops.threads import as_arrays
from drim_dist.ops.tiles import linear, packed

SEPARATOR_WEIGHTS = {"none": 0.0, "div": 0.7, "mean": 1.0, "entropy": 1.0}


class DynamicRouting(Extractor):
    logits: Tensor

    def __init__(self, settings: Settings, separator: Separator) -> None:
        super().__init__(settings)
        self.bilinear = nn.Linear(settings.dimension, settings.dimension, bias=False)
        nn.init.eye_(self.bilinear.weight)
        # Fixed and unequal: zeros would make all interests alike, and fresh noise serving random.
        self.register_buffer("logits", torch.randn(settings.history_length, self.num_interests))
        self.routing = Routing(settings.routing_rounds, separator)
        self.backend = settings.kernels
        weight = settings.separator_weight
        self.separator_weight = SEPARATOR_WEIGHTS[separator] if weight is None else weight

    def forward(self, events: Tensor, windows: Windows) -> Extracted:
        votes = self.bilinear(events).float()
        capsules, separations = route(votes, windows, *self._tables(), self.routing, self.backend)
        return Extracted(capsules.to(events.dtype), self.separator_weight * separations)

    def shares(self, events: Tensor, windows: Windows) -> Tensor:
        votes = self.bilinear(events).float()
        return assign(votes, windows, *self._tables(), self.routing.rounds)[1]

    def on_arrays(self) -> OnArrays:
        weight, positions, logits, gains = as_arrays((self.bilinear.weight, *self._tables()))
        bilinear, routing = packed(weight), Routing(self.routing.rounds)

        def extract(events: np.ndarray, *windows: np.ndarray) -> np.ndarray:
            votes = linear(events, bilinear, len(weight))
            return routing_numba.forward((votes, positions, gains, logits, *windows), routing)[0]

        return extract

    def _tables(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.positions.float(), self.logits.float(), self.log_gains.exp().float()
