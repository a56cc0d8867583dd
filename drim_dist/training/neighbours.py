"""Each item's strongest neighbours: the items seen just before or after it, in training events."""

import numpy as np
from numba import njit

from drim_dist.ragged import Ragged

REACH = 3
"""Events this many steps apart, or fewer, co-occur. Each meeting counts 1 / steps."""


def strongest_neighbours(
    training: Ragged, counts: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Item rows and strengths, both `[items, limit]`, strongest first and padded with strength 0.

    Memory is linear in the events: pairs are counted one item at a time, and never stored.
    """
    rows = np.zeros((len(counts), limit), np.int32)
    strengths = np.zeros((len(counts), limit), np.float32)
    offsets = np.concatenate([[0], counts.cumsum()])
    events, uses = _index(training.values, training.starts, training.ends, offsets)
    _count(events, uses, offsets, rows, strengths)
    return rows, strengths


@njit(cache=True)
def _index(
    item_rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The training events with a gap of -1 between users, and where in them each item stands."""
    events = np.full(offsets[-1] + REACH * (len(starts) + 1), -1, np.int32)
    uses, cursors, at = np.empty(offsets[-1], np.int64), offsets.copy(), REACH
    for user in range(len(starts)):
        for item in item_rows[starts[user] : ends[user]]:
            events[at], uses[cursors[item]] = item, at
            cursors[item] += 1
            at += 1
        at += REACH
    return events, uses


@njit(cache=True)
def _count(
    events: np.ndarray,
    uses: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    strengths: np.ndarray,
) -> None:
    totals, met = np.zeros(len(rows)), np.empty(len(rows), np.int32)
    for item in range(len(rows)):
        num_met = 0
        for at in uses[offsets[item] : offsets[item + 1]]:
            for step in range(-REACH, REACH + 1):
                other = events[at + step]
                if other >= 0 and other != item:
                    if totals[other] == 0:
                        met[num_met] = other
                        num_met += 1
                    totals[other] += 1 / abs(step)
        for other in met[:num_met]:
            _insert(rows[item], strengths[item], other, np.float32(totals[other]))
            totals[other] = 0


@njit(inline="always")
def _insert(rows: np.ndarray, strengths: np.ndarray, row: int, strength: np.float32) -> None:
    """Keep the lists sorted by falling strength. The weakest entry drops out."""
    place = len(rows)
    while place and strengths[place - 1] < strength:
        place -= 1
        if place + 1 < len(rows):
            rows[place + 1], strengths[place + 1] = rows[place], strengths[place]
    if place < len(rows):
        rows[place], strengths[place] = row, strength
