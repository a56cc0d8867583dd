"""Ranked lists of items, and their merge: by score, unique by item, ties by row."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

LOW_BITS = 0x7FFFFFFF


class Candidates(NamedTuple):
    """Each user's list `[B, N]`, best first. Padding has row -1, score -inf and interest -1."""

    rows: np.ndarray
    scores: np.ndarray
    interests: np.ndarray

    @classmethod
    def empty(cls, num_users: int, top_n: int) -> Self:
        shape = (num_users, top_n)
        nothing = np.full(shape, -1, np.int32)
        return cls(nothing, np.full(shape, -np.inf, np.float32), nothing.copy())

    @classmethod
    def joined(cls, parts: Sequence["Candidates"], axis: int = 0) -> Self:
        """The parts one after another: more users along axis 0, longer lists along axis 1."""
        return cls(*(np.concatenate(arrays, axis) for arrays in zip(*parts, strict=True)))

    def put(self, users: np.ndarray, lists: "Candidates") -> None:
        """Overwrite the start of these users' lists."""
        for whole, part in zip(self, lists, strict=True):
            whole[users, : part.shape[1]] = part

    @property
    def keys(self) -> np.ndarray:
        return ranking_keys(self.scores.view(np.int32).astype(np.int64), self.rows)

    def reordered(self, places: np.ndarray) -> Self:
        """Each user's entries at `places [B, N]`."""
        flat = places + np.arange(len(places))[:, None] * self.rows.shape[1]
        return type(self)(*(array.take(flat) for array in self))

    def keeping(self, keep: np.ndarray) -> Self:
        """Turn the entries outside the mask `keep` into padding, where they stand."""
        return type(self)(
            np.where(keep, self.rows, -1),
            np.where(keep, self.scores, -np.inf),
            np.where(keep, self.interests, -1),
        )


def ordered_bits(bits: Any) -> Any:
    """Turn a float32's bits into a signed integer that sorts as the float does, or back."""
    return bits ^ ((bits >> 31) & LOW_BITS)


def ranking_keys(score_bits: Any, rows: Any) -> Any:
    """One int64 that is larger for a better score and, at equal scores, for a lower row."""
    return (ordered_bits(score_bits) << 32) | (~rows & LOW_BITS)


def merge_candidates(lists: Sequence[Candidates], top_n: int) -> Candidates:
    """Merge lists for the same users, from several interests or shards.

    An item that is in several keeps its best score, and at equal scores its first entry.
    """
    pool = Candidates.joined(lists, axis=1)
    if (missing := top_n - pool.rows.shape[1]) > 0:
        pool = Candidates.joined([pool, Candidates.empty(len(pool.rows), missing)], axis=1)
    worse = ~ordered_bits(pool.scores.view(np.int32))
    pool = pool.reordered(np.argsort((pool.rows.astype(np.int64) << 32) + worse, kind="stable"))
    first = np.ones(pool.rows.shape, bool)
    first[:, 1:] = pool.rows[:, 1:] != pool.rows[:, :-1]
    pool = pool.keeping(first)
    return pool.reordered(np.argsort(~pool.keys)[:, :top_n])
