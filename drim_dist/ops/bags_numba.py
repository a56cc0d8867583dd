"""The CPU kernels that match `bags_reference`. They visit only the places in use."""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from drim_dist.ops import simd
from drim_dist.ops.bags_reference import ADAM_DECAYS, OPTIMISER_EPSILON, Bags
from drim_dist.ops.simd import (
    LANES,
    Vector,
    device_function,
    load,
    load_first,
    splat,
    store,
    store_first,
)
from drim_dist.ops.threads import as_arrays, use_threads

_kernel = njit(cache=True, fastmath=True, error_model="numpy", parallel=True, nogil=True)

_CHUNK = 128
_AHEAD = 6
"""Rows are asked for this many turns before their use, since a large table is never in cache."""
_EPSILON = np.float32(OPTIMISER_EPSILON)
_MEAN_STEP, _SQUARE_STEP = (np.float32(1 - decay) for decay in ADAM_DECAYS)


def select(bags: Bags, which: Tensor, used: Tensor) -> Bags:
    return Bags(*map(torch.from_numpy, _select(*as_arrays((*bags, which.long(), used)))))


def pool(table: Tensor, bags: Bags) -> Tensor:
    sums = torch.empty(len(bags.rows), table.shape[1])
    use_threads()
    _pool(table.numpy(), bags.rows.numpy(), bags.weights.numpy(), sums.numpy())
    return sums


def update(state: dict[str, Tensor], bags: Bags, gradients: Tensor, rates: Tensor) -> None:
    table = state["weight"].numpy()
    means, squares = (
        state[name].numpy().reshape(len(table), -1) if name in state else table[:0]
        for name in ("means", "squares")
    )
    rows, offsets, owners, shares = _group_by_row(bags.rows.numpy(), bags.weights.numpy())
    by_bag, (rate, correction) = gradients.contiguous().numpy(), rates.numpy()
    use_threads()
    _update(table, means, squares, rows, offsets, owners, shares, by_bag, rate, correction)


@njit(inline="always")
def _prefetch_row(table: np.ndarray, row: int) -> None:
    for d in range(0, table.shape[1] + simd.CACHE_LINE - 1, simd.CACHE_LINE):
        simd.prefetch(table, (row, min(d, table.shape[1] - 1)))


@njit(cache=True, nogil=True)
def _select(
    rows: np.ndarray, weights: np.ndarray, which: np.ndarray, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    shape = len(which), rows.shape[1]
    their_rows, their_weights = np.empty(shape, np.int32), np.empty(shape, np.float32)
    for at, bag in enumerate(which):
        later = which[min(at + 2 * _AHEAD, len(which) - 1)]
        _prefetch_row(rows, later)
        _prefetch_row(weights, later)
        for place in range(rows.shape[1]):
            their_rows[at, place] = rows[bag, place]
            their_weights[at, place] = weights[bag, place] * used[at]
    return their_rows, their_weights


@_kernel
def _pool(table: np.ndarray, rows: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    bags_ahead = max(1, 2 * _AHEAD // rows.shape[1])
    for bag in prange(len(rows)):
        later = min(np.intp(bag) + bags_ahead, len(rows) - 1)
        for place in range(rows.shape[1]):
            _prefetch_row(table, rows[later, place])
        for d in range(0, table.shape[1], LANES):
            left = table.shape[1] - d
            total = _weighted_sum(table, d, rows[bag], weights[bag])
            store_first(sums, (bag, d), total, left)


@device_function
def _weighted_sum(table: np.ndarray, d: int, rows: np.ndarray, weights: np.ndarray) -> Vector:
    """One vector's worth of columns, from `d` on."""
    total = splat(0, LANES)
    for place in range(len(rows)):
        if weights[place] != 0:
            total += weights[place] * load_first(table, (rows[place], d), table.shape[1] - d)
    return total


@njit(cache=True, nogil=True)
def _group_by_row(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct rows and, between offsets for each, the bags that hold it and their weights."""
    mask = (1 << int(np.log2(rows.size + 1) + 2)) - 1
    hashed = np.full(mask + 1, -1, np.int32)
    distinct, slots = np.empty(rows.size, np.int32), np.empty(rows.shape, np.int32)
    offsets, count = np.zeros(rows.size + 2, np.int32), 0
    for (bag, place), row in np.ndenumerate(rows):
        if weights[bag, place] != 0:
            probe = (row * 0x9E3779B1 >> 12) & mask
            while hashed[probe] >= 0 and distinct[hashed[probe]] != row:
                probe = (probe + 1) & mask
            if hashed[probe] < 0:
                hashed[probe], distinct[count] = count, row
                count += 1
            slots[bag, place] = hashed[probe]
            offsets[hashed[probe] + 2] += 1
    for slot in range(count):
        offsets[slot + 2] += offsets[slot + 1]
    owners, shares = np.empty(rows.size, np.int32), np.empty(rows.size, np.float32)
    for (bag, place), weight in np.ndenumerate(weights):
        if weight != 0:
            entry = offsets[slots[bag, place] + 1]
            offsets[slots[bag, place] + 1] += 1
            owners[entry], shares[entry] = bag, weight
    return distinct[:count], offsets, owners, shares


@_kernel
def _update(
    table: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    owners: np.ndarray,
    shares: np.ndarray,
    gradients: np.ndarray,
    rate: np.float32,
    correction: np.float32,
) -> None:
    width = table.shape[1]
    for chunk in prange((len(rows) + _CHUNK - 1) // _CHUNK):
        steps = np.empty(width + LANES, np.float32)
        for slot in range(chunk * _CHUNK, min(len(rows), (chunk + 1) * _CHUNK)):
            row, later = rows[slot], rows[min(slot + _AHEAD, len(rows) - 1)]
            _prefetch_row(table, later)
            _prefetch_row(squares, later)
            if len(means):
                _prefetch_row(means, later)
            entries, squared = slice(offsets[slot], offsets[slot + 1]), splat(0, LANES)
            for d in range(0, width, LANES):
                step = _weighted_sum(gradients, d, owners[entries], shares[entries])
                squared += step * step
                if len(means):
                    mean = _average(means, row, d, _MEAN_STEP, step)
                    square = _average(squares, row, d, _SQUARE_STEP, step * step)
                    step = mean / (simd.sqrt(square * correction) + _EPSILON)
                store(steps, d, step)
            scale = rate
            if len(squares) and not len(means):
                squares[row, 0] += simd.total(squared) / np.float32(width)
                scale = rate / (np.sqrt(squares[row, 0]) + _EPSILON)
            for d in range(0, width, LANES):
                moved = load_first(table, (row, d), width - d) - scale * load(steps, d, LANES)
                store_first(table, (row, d), moved, width - d)


@device_function
def _average(moments: np.ndarray, row: int, d: int, share: np.float32, new: Vector) -> Vector:
    """Move a vector of `moments` this share of the way to `new`, and return it."""
    old = load_first(moments, (row, d), moments.shape[1] - d)
    average = old + share * (new - old)
    store_first(moments, (row, d), average, moments.shape[1] - d)
    return average
