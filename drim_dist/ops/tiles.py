"""Matrix products for kernels: four rows against a panel of 24 columns, all in vector registers.

Every result is one chain of multiply-adds over the coordinates in order. So it is the same to the
last bit whatever else is in the batch, the panel or the shard, which a BLAS does not promise.
"""

from typing import Any

import numba
import numpy as np
from numpy import float32, ndarray

from drim_dist.ops.simd import (
    LANES,
    at_least,
    device_function,
    item,
    load,
    load_first,
    splat,
    store,
    store_first,
)

WIDE = 2 * LANES
PANEL = WIDE + LANES
TILE = 4
"""4 × 3 sums, 3 vectors of the panel and one coordinate of a row fill AVX2's 16 registers."""

Sums = tuple[Any, Any]
"""A panel's 24 numbers as vectors of 16 and 8. LLVM is slow with other widths."""


@numba.njit(nogil=True, cache=True)
def pack(vectors: ndarray, slots: ndarray, panels: ndarray) -> None:
    """Write vector `i` into place `slots[i]` of `panels [P, D, PANEL]`."""
    for i in range(len(vectors)):
        panel, lane = divmod(slots[i], PANEL)
        for d in range(vectors.shape[1]):
            panels[panel, d, lane] = vectors[i, d]


def packed(weight: ndarray) -> ndarray:
    """The panels of a linear layer's `weight [outputs, inputs]`."""
    panels = np.zeros((-(-len(weight) // PANEL), weight.shape[1], PANEL), float32)
    pack(np.ascontiguousarray(weight, float32), np.arange(len(weight)), panels)
    return panels


@numba.njit(nogil=True, cache=True)
def linear(rows: ndarray, panels: ndarray, width: int) -> ndarray:
    """`rows @ weight.T`, from the panels of a weight with `width` outputs."""
    out = np.empty((len(rows), width), float32)
    tile = np.zeros((TILE, rows.shape[1]), float32)
    products = np.empty((TILE, len(panels) * PANEL), float32)
    for first in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - first)
        _copy(rows[first:], count, tile)
        multiply(tile, count, panels, products)
        _copy(products, count, out[first:])
    return out


@device_function
def multiply(rows: ndarray, count: int, panels: ndarray, out: ndarray) -> None:
    """`out[:count] = rows[:count] @ weight.T`. Both hold whole tiles, and `out` whole panels."""
    for at in range(len(panels)):
        for first in range(0, count, TILE):
            a, b, c, d = _product(rows, first, panels, at)
            _store(out, first, at * PANEL, a)
            _store(out, first + 1, at * PANEL, b)
            _store(out, first + 2, at * PANEL, c)
            _store(out, first + 3, at * PANEL, d)


@device_function
def score_panels(
    panels: ndarray,
    first: int,
    count: int,
    tile: ndarray,
    floors: ndarray,
    scores: ndarray,
    hits: ndarray,
) -> None:
    """Score `tile [TILE, D]` against `count` panels from `first`, into `scores [P, TILE, PANEL]`.

    Bit `j` of `hits[p, q]` says whether item `j` of panel `p` reached `floors[q]`.
    """
    for at in range(count):
        a, b, c, d = _product(tile, 0, panels, first + at)
        hits[at, 0] = _keep(a, floors[0], scores, at, 0)
        hits[at, 1] = _keep(b, floors[1], scores, at, 1)
        hits[at, 2] = _keep(c, floors[2], scores, at, 2)
        hits[at, 3] = _keep(d, floors[3], scores, at, 3)


@numba.njit(inline="always")
def _product(rows: ndarray, first: int, panels: ndarray, at: int) -> tuple[Sums, Sums, Sums, Sums]:
    a = b = c = d = splat(0, WIDE), splat(0, LANES)
    for axis in range(panels.shape[1]):
        columns = load(panels, (at, axis, 0), WIDE), load(panels, (at, axis, WIDE), LANES)
        a = _add_product(a, columns, item(rows, (first, axis)))
        b = _add_product(b, columns, item(rows, (first + 1, axis)))
        c = _add_product(c, columns, item(rows, (first + 2, axis)))
        d = _add_product(d, columns, item(rows, (first + 3, axis)))
    return a, b, c, d


@device_function
def _add_product(sums: Sums, columns: Sums, coordinate: float) -> Sums:
    return sums[0] + columns[0] * coordinate, sums[1] + columns[1] * coordinate


@device_function
def _store(out: ndarray, row: int, column: int, sums: Sums) -> None:
    store(out, (row, column), sums[0])
    store(out, (row, column + WIDE), sums[1])


@device_function
def _keep(sums: Sums, floor: float, scores: ndarray, at: int, q: int) -> int:
    store(scores, (at, q, 0), sums[0])
    store(scores, (at, q, WIDE), sums[1])
    return at_least(sums[0], splat(floor, WIDE)) | at_least(sums[1], splat(floor, LANES)) << WIDE


@device_function
def _copy(rows: ndarray, count: int, out: ndarray) -> None:
    """As many columns as both have."""
    width = min(rows.shape[1], out.shape[1])
    for i in range(count):
        for d in range(0, width, LANES):
            store_first(out, (i, d), load_first(rows, (i, d), width - d), width - d)
