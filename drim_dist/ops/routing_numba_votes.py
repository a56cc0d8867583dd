"""The Numba kernel's work on one example's votes, which stay in the first-level cache.

Interests come in groups of four. A table with an entry for each age and interest is stored as
`[groups, ages, 4]`, so that one vector holds a group's entries for two ages. Votes, sums and
capsules are rows padded with zeros to a whole number of vectors, and at least two.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from drim_dist.ops import simd
from drim_dist.ops.simd import LANES, device_function, item, load, splat, store

GROUP = 4
PAIR = 2 * LANES


def padded_width(dimension: int) -> int:
    return max(PAIR, -(-dimension // LANES) * LANES)


@device_function
def gather(
    events: ndarray, end: int, positions: ndarray, first_age: int, length: int, votes: ndarray
) -> None:
    """The votes of `length` ages from `first_age` on, in the window that stops before `end`."""
    rest = events.shape[1] % LANES
    whole = events.shape[1] - rest
    for i in range(length - 1, -1, -1):
        age = first_age + i
        row = end - 1 - age
        for d in range(0, whole, LANES):
            store(votes, (i, d), load(events, (row, d), LANES) + load(positions, (age, d), LANES))
        if rest:
            event = simd.load_first(events, (row, whole), rest)
            store(votes, (i, whole), event + simd.load_first(positions, (age, whole), rest))


@device_function
def prefetch(rows: ndarray, first: int, count: int) -> None:
    for offset in range(0, count * rows.shape[1], simd.CACHE_LINE):
        simd.prefetch(rows, (first, offset))


@device_function
def clear(rows: ndarray) -> None:
    for i in range(rows.size):
        rows.flat[i] = 0


@device_function
def start_agreement(logits: ndarray, length: int, count: int, agreement: ndarray) -> None:
    """Copy the starting logits, with -∞ for the interests from `count` on."""
    for group in range((count + GROUP - 1) // GROUP):
        active = simd.keep_first(splat(0, LANES), count - group * GROUP, -np.inf)
        store(agreement, (group, 0, 0), active)
        store(agreement, (group, 1, 0), active)
        barred = load(agreement, (group, 0, 0), LANES)
        for age in range(0, length, 2):
            store(agreement, (group, age, 0), load(logits, (group, age, 0), LANES) + barred)


@device_function
def share_out(
    agreement: ndarray, gains: ndarray, num_groups: int, length: int, odds: ndarray, shares: ndarray
) -> None:
    """`odds` is each age's softmax over interests, and `shares` is that times the gains.

    It takes several short loops, because the processor overlaps their turns better than a long
    one's. Until the last, the first group of `shares` holds each age's peak or total.
    """
    for age in range(0, length, 2):
        store(shares, (0, age, 0), simd.run_maxima(load(agreement, (0, age, 0), LANES), GROUP))
    for group in range(1, num_groups):
        for age in range(0, length, 2):
            peak = simd.run_maxima(load(agreement, (group, age, 0), LANES), GROUP)
            store(shares, (0, age, 0), simd.maximum(peak, load(shares, (0, age, 0), LANES)))
    for group in range(num_groups):
        for age in range(0, length, 2):
            gap = load(agreement, (group, age, 0), LANES) - load(shares, (0, age, 0), LANES)
            store(odds, (group, age, 0), simd.exp(gap))
    for age in range(0, length, 2):
        store(shares, (0, age, 0), simd.run_sums(load(odds, (0, age, 0), LANES), GROUP))
    for group in range(1, num_groups):
        for age in range(0, length, 2):
            mass = simd.run_sums(load(odds, (group, age, 0), LANES), GROUP)
            store(shares, (0, age, 0), mass + load(shares, (0, age, 0), LANES))
    for group in range(num_groups - 1, -1, -1):
        for age in range(0, length, 2):
            chance = load(odds, (group, age, 0), LANES) / load(shares, (0, age, 0), LANES)
            store(odds, (group, age, 0), chance)
            store(shares, (group, age, 0), chance * load(gains, (group, age, 0), LANES))


def _column_summer(has_third: bool) -> Callable[..., None]:
    """Sums two vectors' worth of columns, or three, for one group, all in registers."""

    @device_function
    def sum_columns(
        shares: ndarray, group: int, votes: ndarray, length: int, d: int, sums: ndarray
    ) -> None:
        a0 = a1 = a2 = a3 = splat(0, PAIR)
        b0 = b1 = b2 = b3 = splat(0, LANES)
        for age in range(length):
            s0, s1 = item(shares, (group, age, 0)), item(shares, (group, age, 1))
            s2, s3 = item(shares, (group, age, 2)), item(shares, (group, age, 3))
            a = load(votes, (age, d), PAIR)
            b = load(votes, (age, d + PAIR * has_third), LANES)
            a0, b0 = a0 + a * s0, b0 + b * s0
            a1, b1 = a1 + a * s1, b1 + b * s1
            a2, b2 = a2 + a * s2, b2 + b * s2
            a3, b3 = a3 + a * s3, b3 + b * s3
        k = group * GROUP
        store(sums, (k, d), a0)
        store(sums, (k + 1, d), a1)
        store(sums, (k + 2, d), a2)
        store(sums, (k + 3, d), a3)
        if has_third:
            store(sums, (k, d + PAIR), b0)
            store(sums, (k + 1, d + PAIR), b1)
            store(sums, (k + 2, d + PAIR), b2)
            store(sums, (k + 3, d + PAIR), b3)

    return sum_columns


_sum_two_vectors, _sum_three_vectors = _column_summer(False), _column_summer(True)


@device_function
def sum_votes(shares: ndarray, num_groups: int, votes: ndarray, length: int, sums: ndarray) -> None:
    """`sums[k] = Σ shares[age, k] votes[age]`."""
    width = votes.shape[1]
    paired = width - (PAIR + LANES if width % PAIR else 0)
    for group in range(num_groups):
        for d in range(0, paired, PAIR):
            _sum_two_vectors(shares, group, votes, length, d, sums)
        if paired < width:
            _sum_three_vectors(shares, group, votes, length, paired, sums)


@device_function
def add_agreement(
    votes: ndarray, length: int, sums: ndarray, scales: ndarray, num_groups: int, out: ndarray
) -> None:
    """`out[age, k] += scales[k] votes[age] · sums[k]`. An odd length spoils one more age.

    `scales` is `[groups, 8]`, and holds each group twice.
    """
    for group in range(num_groups):
        k, scale = group * GROUP, load(scales, (group, 0), LANES)
        for age in range(0, length, 2):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0, LANES)
            for d in range(0, votes.shape[1], LANES):
                a, b = load(votes, (age, d), LANES), load(votes, (age + 1, d), LANES)
                c0, c1 = load(sums, (k, d), LANES), load(sums, (k + 1, d), LANES)
                c2, c3 = load(sums, (k + 2, d), LANES), load(sums, (k + 3, d), LANES)
                a0, a1, a2, a3 = a0 + a * c0, a1 + a * c1, a2 + a * c2, a3 + a * c3
                b0, b1, b2, b3 = b0 + b * c0, b1 + b * c1, b2 + b * c2, b3 + b * c3
            dots = simd.totals((a0, a1, a2, a3, b0, b1, b2, b3))
            store(out, (group, age, 0), load(out, (group, age, 0), LANES) + scale * dots)


@device_function
def add_vote_gradients(
    shares: ndarray,
    num_groups: int,
    gradients: ndarray,
    length: int,
    events: ndarray,
    newest: int,
    positions: ndarray,
) -> None:
    """Add `Σ shares[i, k] gradients[k]` to `events[newest - i]` and to `positions[i]`.

    The rows of `events` are not padded. An empty `positions` is left out. It also fetches the
    rows after the window, which the next example usually needs.
    """
    for group in range(num_groups):
        k = group * GROUP
        for d in range(0, events.shape[1], LANES):
            g0, g1 = load(gradients, (k, d), LANES), load(gradients, (k + 1, d), LANES)
            g2, g3 = load(gradients, (k + 2, d), LANES), load(gradients, (k + 3, d), LANES)
            left = events.shape[1] - d
            for i in range(length):
                change = g0 * item(shares, (group, i, 0)) + g1 * item(shares, (group, i, 1))
                change += g2 * item(shares, (group, i, 2))
                change += g3 * item(shares, (group, i, 3))
                at = (newest - i, d)
                simd.prefetch(events, (newest + 1 + i, d))
                if left >= LANES:
                    store(events, at, load(events, at, LANES) + change)
                else:
                    simd.store_first(events, at, simd.load_first(events, at, left) + change, left)
                if len(positions):
                    store(positions, (i, d), load(positions, (i, d), LANES) + change)


@device_function
def weigh(
    odds: ndarray, gains: ndarray, num_groups: int, first_age: int, length: int, shares: ndarray
) -> None:
    """`shares[i] = odds[first_age + i] gains[first_age + i]`."""
    for group in range(num_groups):
        for i in range(length):
            at = (group, first_age + i, 0)
            store(shares, (group, i, 0), load(odds, at, GROUP) * load(gains, at, GROUP))


@device_function
def add_gain_gradients(
    odds: ndarray, dots: ndarray, num_groups: int, first_age: int, length: int, gains: ndarray
) -> None:
    """`gains[first_age + i] += odds[first_age + i] dots[i]`, and set `dots` back to 0."""
    for group in range(num_groups):
        for i in range(length):
            at = (group, first_age + i, 0)
            change = load(odds, at, GROUP) * load(dots, (group, i, 0), GROUP)
            store(gains, at, load(gains, at, GROUP) + change)
        for i in range(0, length, 2):
            store(dots, (group, i, 0), splat(0, LANES))


@device_function
def pad_rows(rows: ndarray, count: int, out: ndarray) -> None:
    """Copy the first `count` rows, and fill the rest of their last group with zeros."""
    for k in range((count + GROUP - 1) // GROUP * GROUP):
        for d in range(0, out.shape[1], LANES):
            store(out, (k, d), simd.load_first(rows, (k, d), rows.shape[1] - d if k < count else 0))


@device_function
def unpad_rows(rows: ndarray, count: int, out: ndarray) -> None:
    """Copy the first `count` rows, and fill the rest of `out` with zeros."""
    for k in range(len(out)):
        for d in range(0, out.shape[1], LANES):
            vector = load(rows, (k, d), LANES) if k < count else splat(0, LANES)
            simd.store_first(out, (k, d), vector, out.shape[1] - d)
