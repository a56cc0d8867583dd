"""The scan's inner loop: four queries against a panel of 24 items, all in vector registers.

Every score is one chain of multiply-adds over the coordinates in order. So it is the same to the
last bit whatever else is in the batch, the panel or the shard, which a BLAS does not promise.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
PANEL = 3 * LANES
TILE = 4
"""4 × 3 sums, 3 item vectors and one query coordinate fill AVX2's 16 registers."""


@numba.njit(nogil=True, cache=True)
def pack(vectors: np.ndarray, slots: np.ndarray, panels: np.ndarray) -> None:
    """Write item `i` into place `slots[i]` of `panels [P, D, PANEL]`."""
    for item in range(len(vectors)):
        panel, lane = divmod(slots[item], PANEL)
        for d in range(vectors.shape[1]):
            panels[panel, d, lane] = vectors[item, d]


@intrinsic
def score_panel(
    typing: Any, panels: Any, panel: Any, tile: Any, floors: Any, scores: Any, hits: Any, at: Any
) -> Any:
    """Score `tile [TILE, D]` against `panels[panel]`, into `scores[at] [TILE, PANEL]`.

    Bit `j` of `hits[at, q]` says whether item `j` reached `floors[q]`. All arrays are contiguous.
    """
    return numba.void(panels, numba.intp, tile, floors, scores, hits, numba.intp), _emit


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    vector, word = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
    panels, tile, floors, scores, hits = (
        context.make_array(signature.args[i])(context, builder, arguments[i])
        for i in (0, 2, 3, 4, 5)
    )
    panel, at = arguments[1], arguments[6]
    dimension = builder.extract_value(tile.shape, 1)
    number = at.type
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f32"
    )

    def address(array: Any, row: Any, width: Any, column: Any) -> Any:
        return builder.gep(array.data, [builder.add(builder.mul(row, width), column)])

    def lanes(array: Any, row: Any, width: int, column: int) -> Any:
        start = address(array, row, number(width), number(column))
        return builder.bitcast(start, vector.as_pointer())

    def broadcast(pointer: Any) -> Any:
        single = builder.insert_element(vector(None), builder.load(pointer), word(0))
        return builder.shuffle_vector(single, single, ir.VectorType(word, LANES)(None))

    columns = range(0, PANEL, LANES)
    sums = [
        [cgutils.alloca_once_value(builder, vector(None)) for _ in columns] for _ in range(TILE)
    ]
    with cgutils.for_range(builder, dimension) as loop:
        line = builder.add(builder.mul(panel, dimension), loop.index)
        items = [builder.load(lanes(panels, line, PANEL, column), align=4) for column in columns]
        for q in range(TILE):
            coordinate = broadcast(address(tile, number(q), dimension, loop.index))
            for item, total in zip(items, sums[q], strict=True):
                added = builder.call(multiply_add, [coordinate, item, builder.load(total)])
                builder.store(added, total)
    for q in range(TILE):
        floor, mask = broadcast(builder.gep(floors.data, [number(q)])), word(0)
        for column, total in zip(columns, sums[q], strict=True):
            score = builder.load(total)
            builder.store(score, lanes(scores, at, TILE * PANEL, q * PANEL + column), align=4)
            reached = builder.bitcast(builder.fcmp_ordered(">=", score, floor), ir.IntType(LANES))
            mask = builder.or_(mask, builder.shl(builder.zext(reached, word), word(column)))
        builder.store(mask, address(hits, at, number(TILE), number(q)))
