"""YouTube DNN (Covington et al., 2016): one interest, the mean of the history."""

from torch import Tensor

from drim_dist.config import Settings
from drim_dist.models.extractor import PaddedExtractor
from drim_dist.ops.routing_reference import EPSILON, Windows


class MeanPooling(PaddedExtractor):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, num_interests=1)

    def pool(self, events: Tensor, windows: Windows, width: int) -> tuple[Tensor, Tensor]:
        history, mask = windows.padded(events, width)
        gains = self.log_gains[:width].exp().T * mask
        shares = gains / (gains.sum(1, keepdim=True) + EPSILON)
        means = (shares[:, None] @ history)[:, 0] + shares @ self.positions[:width]
        return means[:, None], shares[..., None]
