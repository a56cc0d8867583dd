"""Lists of unequal length, stored flat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Ragged:
    """List `i` is `values[starts[i]:ends[i]]`. Selecting and trimming lists copy no values."""

    values: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def from_offsets(cls, values: np.ndarray, offsets: np.ndarray) -> Self:
        return cls(values, offsets[:-1], offsets[1:])

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> Self:
        ends = np.cumsum(lengths, dtype=np.int64)
        return cls(values, ends - lengths, ends)

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        values = np.array([value for each in lists for value in each], np.int32)
        return cls.from_lengths(values, np.array([len(each) for each in lists], np.int64))

    @classmethod
    def empty(cls, num_lists: int) -> Self:
        return cls.from_lengths(np.empty(0, np.int32), np.zeros(num_lists, np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def select(self, which: np.ndarray | slice) -> Self:
        return type(self)(self.values, self.starts[which], self.ends[which])

    def blocks(self, num_lists: int = 1 << 16) -> Iterator[Self]:
        """Consecutive groups of lists, for work whose memory must stay bounded."""
        return (self.select(slice(at, at + num_lists)) for at in range(0, len(self), num_lists))

    def last(self, limit: int) -> Self:
        """At most `limit` values from the end of each list."""
        return type(self)(self.values, np.maximum(self.starts, self.ends - limit), self.ends)

    def owners(self) -> np.ndarray:
        """For each value of `flat()`, the list that it belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def flat(self) -> np.ndarray:
        """The lists, one after another."""
        if len(self) == 1:
            return self.values[self.starts[0] : self.ends[0]].copy()
        lengths = self.lengths
        shifts = np.repeat(self.ends - np.cumsum(lengths), lengths)
        return self.values[np.arange(len(shifts)) + shifts]

    def mapped(self, mapping: np.ndarray) -> Self:
        """Replace each value `v` with `mapping[v]`, and drop those that become negative."""
        return self.from_lengths(mapping[self.flat()], self.lengths).known()

    def known(self) -> Self:
        """The lists without their negative values, which stand for unknown ids."""
        values = self.flat()
        keep = values >= 0
        lengths = np.bincount(self.owners()[keep], minlength=len(self))
        return self.from_lengths(values[keep], lengths)

    def padded(self, width: int, fill: int = -1) -> np.ndarray:
        """The first `width` values of each list, as a matrix."""
        matrix = np.full((len(self), width), fill, self.values.dtype)
        clipped = type(self)(self.values, self.starts, np.minimum(self.ends, self.starts + width))
        matrix[np.arange(width) < clipped.lengths[:, None]] = clipped.flat()
        return matrix

    def tolist(self) -> list[list[int]]:
        return [self.values[a:b].tolist() for a, b in zip(self.starts, self.ends, strict=True)]
