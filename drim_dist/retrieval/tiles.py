"""The scan's inner loop: four queries against a panel of 24 items, all in vector registers.

Every score is one chain of multiply-adds over the coordinates in order. So it is the same to the
last bit whatever else is in the batch, the panel or the shard, which a BLAS does not promise.
"""

# Numba's stubs count the typing context as an argument of an intrinsic.
# mypy: disable-error-code="call-arg"

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from drim_dist.ops.simd import LANES, device_function, item, load, splat, store

WIDE = 2 * LANES
PANEL = WIDE + LANES
TILE = 4
"""4 × 3 sums, 3 item vectors and one query coordinate fill AVX2's 16 registers."""

lowest_bit: Any = trailing_zeros

Sums = tuple[Any, Any]
"""A panel's 24 numbers as vectors of 16 and 8. LLVM is slow with other widths."""


@numba.njit(nogil=True, cache=True)
def pack(vectors: np.ndarray, slots: np.ndarray, panels: np.ndarray) -> None:
    """Write item `i` into place `slots[i]` of `panels [P, D, PANEL]`."""
    for i in range(len(vectors)):
        panel, lane = divmod(slots[i], PANEL)
        for d in range(vectors.shape[1]):
            panels[panel, d, lane] = vectors[i, d]


@device_function
def score_panels(
    panels: np.ndarray,
    first: int,
    count: int,
    tile: np.ndarray,
    floors: np.ndarray,
    scores: np.ndarray,
    hits: np.ndarray,
) -> None:
    """Score `tile [TILE, D]` against `count` panels from `first`, into `scores [P, TILE, PANEL]`.

    Bit `j` of `hits[p, q]` says whether item `j` of panel `p` reached `floors[q]`.
    """
    for at in range(count):
        a = b = c = d = _zeros()
        for axis in range(tile.shape[1]):
            items = (
                load(panels, (first + at, axis, 0), WIDE),
                load(panels, (first + at, axis, WIDE), LANES),
            )
            a = _add_product(a, items, item(tile, (0, axis)))
            b = _add_product(b, items, item(tile, (1, axis)))
            c = _add_product(c, items, item(tile, (2, axis)))
            d = _add_product(d, items, item(tile, (3, axis)))
        hits[at, 0] = _keep(a, floors[0], scores, at, 0)
        hits[at, 1] = _keep(b, floors[1], scores, at, 1)
        hits[at, 2] = _keep(c, floors[2], scores, at, 2)
        hits[at, 3] = _keep(d, floors[3], scores, at, 3)


@device_function
def _zeros() -> Sums:
    return splat(0, WIDE), splat(0, LANES)


@device_function
def _add_product(sums: Sums, items: Sums, coordinate: float) -> Sums:
    return sums[0] + items[0] * coordinate, sums[1] + items[1] * coordinate


@device_function
def _keep(sums: Sums, floor: float, scores: np.ndarray, at: int, q: int) -> int:
    store(scores, (at, q, 0), sums[0])
    store(scores, (at, q, WIDE), sums[1])
    return _at_least(sums[0], splat(floor, WIDE)) | _at_least(sums[1], splat(floor, LANES)) << WIDE


@intrinsic
def _at_least(typing: Any, left: Any, right: Any) -> Any:
    """A bit for each lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *values), ir.IntType(left.width))
        return builder.zext(bits, ir.IntType(32))

    return numba.uint32(left, right), lower
