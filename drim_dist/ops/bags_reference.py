"""Weighted bags of table rows in plain PyTorch."""

from typing import NamedTuple

from torch import Tensor

OPTIMISER_EPSILON = 1e-8


class Bags(NamedTuple):
    """R bags of up to W table rows. A place with weight 0 is empty, and its row is untouched."""

    rows: Tensor
    """int32 `[R, W]`."""
    weights: Tensor
    """float32 `[R, W]`."""
