"""The part in which models differ: from windows of item vectors to K vectors for each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from drim_dist.config import Settings
from drim_dist.ops.routing_reference import Windows

OnArrays = Callable[..., np.ndarray]
"""Takes the events, then the three arrays of `Windows`."""


class Extracted(NamedTuple):
    capsules: Tensor
    """`[B, K, D]`."""
    penalties: Tensor
    """Each example's diversity loss `[B]`, already weighted."""


class Extractor(nn.Module):
    """Holds the recency terms that every model shares. Positions count back from the newest."""

    def __init__(self, settings: Settings, num_interests: int | None = None) -> None:
        super().__init__()
        self.num_interests = num_interests or settings.num_interests
        length, learnt = settings.history_length, settings.recency
        ages = torch.arange(length)[:, None].expand(length, self.num_interests)
        self.positions = nn.Parameter(torch.zeros(length, settings.dimension), learnt)
        self.log_gains = nn.Parameter(-0.5 * learnt * (1 + ages.float().log1p()), learnt)

    def forward(self, events: Tensor, windows: Windows) -> Extracted:
        raise NotImplementedError

    def shares(self, events: Tensor, windows: Windows) -> Tensor:
        """The weight `[B, L, K]` of each history item in each interest, newest first."""
        raise NotImplementedError

    def on_arrays(self) -> OnArrays:
        """A finished extractor, in float64, as a function that gives float32 capsules."""

        @torch.inference_mode()
        def extract(events: np.ndarray, *windows: np.ndarray) -> np.ndarray:
            inputs = torch.from_numpy(events).double(), Windows(*map(torch.from_numpy, windows))
            return self(*inputs).capsules.float().contiguous().numpy()

        return extract


class PaddedExtractor(Extractor):
    """An extractor with no fused kernel. It works on padded histories of similar length."""

    def pool(self, events: Tensor, windows: Windows, width: int) -> tuple[Tensor, Tensor]:
        """The capsules and the shares `[B, width, K]`, for windows no longer than `width`."""
        raise NotImplementedError

    def project(self, events: Tensor) -> Tensor:
        """Work that is done once for each event, however many windows hold it."""
        return events

    def shares(self, events: Tensor, windows: Windows) -> Tensor:
        return self.pool(self.project(events), windows, len(self.positions))[1]

    def forward(self, events: Tensor, windows: Windows) -> Extracted:
        events, length = self.project(events), len(self.positions)
        penalties = events.new_zeros(len(windows.ends))
        if not events.is_cpu or not len(windows.ends):
            return Extracted(self.pool(events, windows, length)[0], penalties)
        widths = (2 ** windows.lengths.clamp(min=2).log2().ceil()).long().clamp(max=length)
        groups = {width: (widths == width).nonzero()[:, 0] for width in widths.unique().tolist()}
        pooled = [self.pool(events, windows.select(rows), w)[0] for w, rows in groups.items()]
        order = torch.cat(list(groups.values())).argsort()
        return Extracted(torch.cat(pooled).index_select(0, order), penalties)
