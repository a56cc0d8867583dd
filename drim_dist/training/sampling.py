"""Negatives, dropout and gaps. Each draw is a hash of the seed, the step and what it is for.

So there is no random state to save, and nothing depends on the rank or the device.
"""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from drim_dist.config import Settings

Number = TypeVar("Number", int, Tensor)

_LOW_BITS = 0xFFFFFFFF
_NUM_MASKS = 4096
_POOL_PLACES_PER_ITEM = 2
_EVENTS_PER_HIDDEN = 6


def scramble(value: Number) -> Number:
    """Hash the low 32 bits. The odd factors are small enough that int64 never overflows."""
    value = (value & _LOW_BITS) * 0x21F0AAAD & _LOW_BITS
    value = (value ^ (value >> 15)) * 0x735A2D97 & _LOW_BITS
    return value ^ (value >> 15)


def step_key(seed: int, step: int) -> int:
    return scramble(scramble(seed + 1) + step)


def gaps(key: Tensor, places: Tensor, lengths: Tensor, lookahead: int) -> Tensor:
    """How many of its newest events each example hides: none for half, and never over a sixth.

    A list has to serve a user's next few purchases, and the last click says most about the first.
    """
    drawn = scramble(places + scramble(key + 3)) % (2 * lookahead) + 1 - lookahead
    return drawn.clamp(min=0).minimum(lengths // _EVENTS_PER_HIDDEN)


class Sampler:
    """Draws negatives among the items with training events: some uniformly, some by popularity."""

    def __init__(self, counts: np.ndarray, settings: Settings, device: torch.device) -> None:
        self.settings = settings
        share, seen = settings.popular_negatives, counts > 0
        extra = share / (1 - share) * counts * (seen.sum() / counts.sum())
        copies = np.rint((_POOL_PLACES_PER_ITEM if share else 1) * (seen + extra)).astype(np.int64)
        pool = np.repeat(np.arange(len(counts), dtype=np.int32), copies)
        expected = settings.negatives * copies.clip(1) / len(pool)
        self.pool = torch.from_numpy(pool).to(device)
        self.log_expected = torch.from_numpy(np.log(expected, dtype=np.float32)).to(device)

    def draw(self, key: Tensor, places: Tensor) -> Tensor:
        """Item rows: `[M]` when they are shared, else `[B, M]` for the examples at `places`."""
        draws = torch.arange(self.settings.negatives, device=key.device)
        if not self.settings.share_negatives:
            draws = draws + places[:, None] * self.settings.negatives
        return self.pool.take(scramble(draws + scramble(key + 1)) * len(self.pool) >> 32)


class Dropout:
    """Picks each row's mask from a fixed bank, which costs one look-up instead of D draws."""

    def __init__(self, rate: float, width: int, device: torch.device) -> None:
        kept = np.random.default_rng(0).random((_NUM_MASKS, width)) >= rate
        self.masks = torch.from_numpy(kept / (1 - rate)).to(device, torch.float32) if rate else None

    def __call__(self, vectors: Tensor, key: Tensor, labels: Tensor) -> Tensor:
        """Rows with equal `labels` get the same mask within a step."""
        if self.masks is None:
            return vectors
        return vectors * self.masks.index_select(0, scramble(labels + key) & (_NUM_MASKS - 1))
