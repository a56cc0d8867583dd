"""The CPU kernels that match `bags_reference`. They visit only the places in use."""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from drim_dist.ops.bags_reference import ADAM_DECAYS, OPTIMISER_EPSILON, Bags
from drim_dist.ops.simd import CACHE_LINE, prefetch
from drim_dist.ops.threads import use_threads

_kernel = njit(cache=True, fastmath=True, error_model="numpy", parallel=True, nogil=True)

_CHUNK = 128
_AHEAD = 6
"""Rows are asked for this many turns before their use, since a large table is never in cache."""
_EPSILON = np.float32(OPTIMISER_EPSILON)
_MEAN_STEP, _SQUARE_STEP = (np.float32(1 - decay) for decay in ADAM_DECAYS)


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
    for d in range(0, table.shape[1] + CACHE_LINE - 1, CACHE_LINE):
        prefetch(table, (row, min(d, table.shape[1] - 1)))


@_kernel
def _pool(table: np.ndarray, rows: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    bags_ahead = max(1, 2 * _AHEAD // rows.shape[1])
    for bag in prange(len(rows)):
        later = min(np.intp(bag) + bags_ahead, len(rows) - 1)
        for d in range(table.shape[1]):
            sums[bag, d] = 0
        for place in range(rows.shape[1]):
            _prefetch_row(table, rows[later, place])
            row, weight = rows[bag, place], weights[bag, place]
            if weight != 0:
                for d in range(table.shape[1]):
                    sums[bag, d] += weight * table[row, d]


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
        total = np.empty(width, np.float32)
        for slot in range(chunk * _CHUNK, min(len(rows), (chunk + 1) * _CHUNK)):
            row, later = rows[slot], rows[min(slot + _AHEAD, len(rows) - 1)]
            _prefetch_row(table, later)
            _prefetch_row(squares, later)
            if len(means):
                _prefetch_row(means, later)
            for d in range(width):
                total[d] = 0
            for entry in range(offsets[slot], offsets[slot + 1]):
                owner, share = owners[entry], shares[entry]
                for d in range(width):
                    total[d] += share * gradients[owner, d]
            scale = rate
            if len(means):
                for d in range(width):
                    means[row, d] += _MEAN_STEP * (total[d] - means[row, d])
                    squares[row, d] += _SQUARE_STEP * (total[d] * total[d] - squares[row, d])
                    total[d] = means[row, d] / (np.sqrt(squares[row, d] * correction) + _EPSILON)
            elif len(squares):
                square = np.float32(0)
                for d in range(width):
                    square += total[d] * total[d]
                squares[row, 0] += square / np.float32(width)
                scale = rate / (np.sqrt(squares[row, 0]) + _EPSILON)
            for d in range(width):
                table[row, d] -= scale * total[d]
