"""The CPU kernels that match `fusion_reference`.

A few examples at a time pass through both layers in the cache, with a row for each active interest.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numba import njit
from numpy import float32, ndarray
from torch import Tensor

from drim_dist.ops import routing_reference, simd
from drim_dist.ops.fusion_reference import Fusion
from drim_dist.ops.routing_reference import Windows
from drim_dist.ops.simd import LANES, device_function, load, load_first, splat, store, store_first
from drim_dist.ops.threads import Parallel, as_arrays, threads_for
from drim_dist.ops.tiles import PANEL, TILE, multiply, packed

BLOCK = 8
"""Examples in the cache at once."""
EPSILON = float32(routing_reference.EPSILON)


class Layers(NamedTuple):
    """A `Fusion` with its matrices in panels."""

    hidden: ndarray
    output: ndarray
    bias: ndarray
    blend: float
    residual: bool
    normalised: bool

    @classmethod
    def of(cls, fusion: Fusion, backward: bool = False) -> Self:
        """Gradients pass through the transposed matrices, in the other order."""
        hidden, output, bias = as_arrays(fusion[:3])
        first, second = (output.T, hidden.T) if backward else (hidden, output)
        return cls(packed(first), packed(second), bias.astype(float32), *fusion[3:])


class Rows(NamedTuple):
    """A block's way through the layers. Rows are padded with zeros to whole panels."""

    inputs: ndarray
    hidden: ndarray
    outputs: ndarray
    scales: ndarray
    """What normalising multiplied each output by."""


def interests(
    capsules: ndarray, num_active: ndarray, context: ndarray, layers: Layers, pulls: ndarray
) -> ndarray:
    """On arrays, since a server cannot afford the cost of tensors. Inactive interests are zero."""
    out = np.zeros_like(capsules)
    _interests(threads_for(len(out)), (*layers, capsules, num_active, context, pulls, out))
    return out


def read_out(
    capsules: Tensor, windows: Windows, context: Tensor, fusion: Fusion, targets: Tensor
) -> Tensor:
    return _ReadOut.apply(capsules, context, *fusion[:3], fusion, windows.num_active, targets)


class _ReadOut(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        capsules, context, *_, ctx.fusion, num_active, targets = inputs
        ctx.shape, ctx.context_shape = capsules.shape, context.shape
        count, _, width = capsules.shape
        queries, mixed, hidden = (torch.empty(count, n * width) for n in (1, 1, 2))
        kept = queries, mixed, hidden, torch.empty(count), torch.empty_like(num_active)
        given = as_arrays((capsules, num_active, context, targets, *kept))
        _read_out(threads_for(count), (*Layers.of(ctx.fusion), *given))
        ctx.save_for_backward(num_active, *kept)
        return queries

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, to_queries: Tensor) -> tuple[Tensor | None, ...]:
        num_active, queries, mixed, hidden, scales, picked = ctx.saved_tensors
        to_outputs, to_hidden = torch.empty_like(queries), torch.empty_like(hidden)
        to_capsules = torch.empty(ctx.shape)
        given = num_active, queries, hidden, scales, picked, to_queries
        arrays = as_arrays((*given, to_outputs, to_hidden, to_capsules))
        _read_out_backward(threads_for(len(queries)), (*Layers.of(ctx.fusion, True), *arrays))
        to_layers = to_hidden.T @ mixed, to_outputs.T @ hidden, to_outputs.sum(0)
        return to_capsules, to_hidden.sum_to_size(ctx.context_shape), *to_layers, None, None, None


@Parallel
def _interests(part: int, num_parts: int, arguments: Any) -> None:
    layers = Layers(*arguments[:6])
    capsules, num_active, context, pulls, out = arguments[6:]
    count, num_interests, width = capsules.shape
    rows = _new_rows(min(count, BLOCK) * num_interests, layers)
    for first in range(part * BLOCK, count, num_parts * BLOCK):
        stop, row = min(first + BLOCK, count), 0
        _fuse(capsules, num_active, context, first, stop, layers, rows)
        for b in range(first, stop):
            for d in range(0, width, LANES):
                total = splat(0, LANES)
                for k in range(num_active[b]):
                    total += load(rows.outputs, (row + k, d), LANES)
                mean = total / num_active[b]
                for k in range(num_active[b]):
                    interest = load(rows.outputs, (row + k, d), LANES)
                    store_first(out, (b, k, d), interest + pulls[b] * (mean - interest), width - d)
            row += num_active[b]


@Parallel
def _read_out(part: int, num_parts: int, arguments: Any) -> None:
    layers = Layers(*arguments[:6])
    capsules, num_active, context, targets, queries, mixed, hidden, scales, picked = arguments[6:]
    count, num_interests, _ = capsules.shape
    rows = _new_rows(BLOCK * num_interests, layers)
    for first in range(count * part // num_parts, count * (part + 1) // num_parts, BLOCK):
        stop, row = min(first + BLOCK, count * (part + 1) // num_parts), 0
        _fuse(capsules, num_active, context, first, stop, layers, rows)
        for b in range(first, stop):
            best, picked[b] = float32(-np.inf), 0
            for k in range(num_active[b]):
                score = _dot(targets, b, rows.outputs, row + k)
                picked[b] = k if score > best else picked[b]
                best = max(best, score)
            _copy(rows.outputs, row + picked[b], queries, b)
            _copy(rows.inputs, row + picked[b], mixed, b)
            _copy(rows.hidden, row + picked[b], hidden, b)
            scales[b] = rows.scales[row + picked[b]]
            row += num_active[b]


@Parallel
def _read_out_backward(part: int, num_parts: int, arguments: Any) -> None:
    layers = Layers(*arguments[:6])
    num_active, queries, hidden, scales, picked = arguments[6:11]
    to_queries, to_outputs, to_hidden, to_capsules = arguments[11:]
    count, num_interests, width = to_capsules.shape
    rows = _new_rows(BLOCK * TILE, layers)
    for first in range(count * part // num_parts, count * (part + 1) // num_parts, BLOCK * TILE):
        size = min(BLOCK * TILE, count * (part + 1) // num_parts - first)
        for i, b in enumerate(range(first, first + size)):
            along = _dot(queries, b, to_queries, b) if layers.normalised else float32(0)
            for d in range(0, width, LANES):
                across = _part(to_queries, b, d) - along * _part(queries, b, d)
                store(rows.inputs, (i, d), scales[b] * across)
            _copy(rows.inputs, i, to_outputs, b)
        multiply(rows.inputs, size, layers.hidden, rows.hidden)
        for i, b in enumerate(range(first, first + size)):
            for d in range(0, 2 * width, LANES):
                passed = simd.where_positive(_part(hidden, b, d), load(rows.hidden, (i, d), LANES))
                store(rows.hidden, (i, d), passed)
            _copy(rows.hidden, i, to_hidden, b)
        multiply(rows.hidden, size, layers.output, rows.outputs)
        for i, b in enumerate(range(first, first + size)):
            share = layers.blend / num_active[b]
            for d in range(0, width, LANES):
                to_mixed = load(rows.outputs, (i, d), LANES)
                to_mixed += float32(layers.residual) * load(rows.inputs, (i, d), LANES)
                for k in range(num_interests):
                    gradient = (share + (k == picked[b])) * to_mixed
                    store_first(to_capsules, (b, k, d), gradient, width - d)


@njit(no_cpython_wrapper=True)  # type: ignore[call-overload]
def _new_rows(count: int, layers: Layers) -> Rows:
    narrow = count + TILE, len(layers.output) * PANEL
    wide = count + TILE, len(layers.hidden) * PANEL
    inputs, outputs = np.zeros(narrow, float32), np.zeros(narrow, float32)
    return Rows(inputs, np.zeros(wide, float32), outputs, np.ones(count, float32))


@device_function
def _fuse(
    capsules: ndarray,
    num_active: ndarray,
    context: ndarray,
    first: int,
    stop: int,
    layers: Layers,
    rows: Rows,
) -> None:
    """Fill `rows` with the active interests of the examples from `first` to `stop`."""
    width, count = capsules.shape[2], 0
    for b in range(first, stop):
        share = layers.blend / num_active[b]
        for d in range(0, width, LANES):
            total = splat(0, LANES)
            for k in range(num_active[b]):
                total += load_first(capsules, (b, k, d), width - d)
            for k in range(num_active[b]):
                capsule = load_first(capsules, (b, k, d), width - d)
                store(rows.inputs, (count + k, d), capsule + share * total)
        count += num_active[b]

    multiply(rows.inputs, count, layers.hidden, rows.hidden)
    row = 0
    for b in range(first, stop):
        for d in range(0, 2 * width, LANES):
            shared = _part(context, min(b, len(context) - 1), d)
            for i in range(row, row + num_active[b]):
                summed = load(rows.hidden, (i, d), LANES) + shared
                store(rows.hidden, (i, d), simd.maximum(splat(0, LANES), summed))
        row += num_active[b]

    multiply(rows.hidden, count, layers.output, rows.outputs)
    for i in range(count):
        squares = splat(0, LANES)
        for d in range(0, width, LANES):
            output = load(rows.outputs, (i, d), LANES) + load_first(layers.bias, d, width - d)
            output += float32(layers.residual) * load(rows.inputs, (i, d), LANES)
            store(rows.outputs, (i, d), output)
            squares += output * output
        if layers.normalised:
            rows.scales[i] = float32(1) / np.sqrt(simd.total(squares) + EPSILON)
            for d in range(0, width, LANES):
                store(rows.outputs, (i, d), rows.scales[i] * load(rows.outputs, (i, d), LANES))


@device_function
def _part(matrix: ndarray, row: int, d: int) -> simd.Vector:
    """A vector of an unpadded row, with zeros past its end."""
    return load_first(matrix, (row, d), matrix.shape[1] - d)


@device_function
def _dot(left: ndarray, i: int, right: ndarray, j: int) -> float32:
    products = splat(0, LANES)
    for d in range(0, left.shape[1], LANES):
        products += _part(left, i, d) * _part(right, j, d)
    return simd.total(products)


@device_function
def _copy(rows: ndarray, i: int, out: ndarray, j: int) -> None:
    for d in range(0, out.shape[1], LANES):
        store_first(out, (j, d), load(rows, (i, d), LANES), out.shape[1] - d)
