"""The Numba kernel's work on one example's capsules: squash, the separators and their gradients.

Every row here is padded with zeros to a whole number of vectors.
"""

import math
from typing import get_args

import numpy as np
from numpy import float32, ndarray

from drim_dist.ops import routing_reference, simd
from drim_dist.ops.routing_numba_votes import GROUP
from drim_dist.ops.simd import LANES, device_function, item, load, splat, store

SEPARATORS = get_args(routing_reference.Separator)
NONE, DIV, MEAN, ENTROPY = (SEPARATORS.index(name) for name in ("none", "div", "mean", "entropy"))
EPSILON = float32(routing_reference.EPSILON)
ONE = float32(1)


@device_function
def _dot(left: ndarray, right: ndarray) -> float32:
    products = splat(0, LANES)
    for d in range(0, len(left), LANES):
        products += load(left, d, LANES) * load(right, d, LANES)
    return simd.total(products)


@device_function
def _mix(out: ndarray, a: float32, x: ndarray, b: float32, y: ndarray) -> None:
    """`out = a x + b y`."""
    for d in range(0, len(out), LANES):
        store(out, d, a * load(x, d, LANES) + b * load(y, d, LANES))


@device_function
def _scale(out: ndarray, a: float32, x: ndarray) -> None:
    for d in range(0, len(out), LANES):
        store(out, d, a * load(x, d, LANES))


@device_function
def _dots(left: ndarray, right: ndarray, k: int) -> simd.Vector:
    """The dot products of a group's rows from `k` on, twice over."""
    a = b = c = e = splat(0, LANES)
    for d in range(0, left.shape[1], LANES):
        a += load(left, (k, d), LANES) * load(right, (k, d), LANES)
        b += load(left, (k + 1, d), LANES) * load(right, (k + 1, d), LANES)
        c += load(left, (k + 2, d), LANES) * load(right, (k + 2, d), LANES)
        e += load(left, (k + 3, d), LANES) * load(right, (k + 3, d), LANES)
    return simd.totals((a, b, c, e, a, b, c, e))


@device_function
def find_factors(sums: ndarray, num_groups: int, factors: ndarray) -> None:
    """What squash multiplies each sum by, as `[groups, 8]` with each group twice."""
    for group in range(num_groups):
        squares = _dots(sums, sums, group * GROUP)
        store(factors, (group, 0), simd.sqrt(squares + EPSILON) / (1 + squares))


@device_function
def squash(sums: ndarray, factors: ndarray, num_groups: int, capsules: ndarray) -> None:
    for group in range(num_groups):
        for d in range(0, sums.shape[1], LANES):
            for j in range(GROUP):
                at = (group * GROUP + j, d)
                store(capsules, at, load(sums, at, LANES) * item(factors, (group, j)))


@device_function
def squash_backward(sums: ndarray, num_groups: int, factors: ndarray, gradients: ndarray) -> None:
    """Turn the capsules' gradients into those of the sums, in place. `factors` is scratch."""
    for group in range(num_groups):
        squares, along = _dots(sums, sums, group * GROUP), _dots(sums, gradients, group * GROUP)
        factor = simd.sqrt(squares + EPSILON) / (1 + squares)
        store(factors, (0, 0), factor)
        store(factors, (1, 0), factor * along * (1 / (squares + EPSILON) - 2 / (1 + squares)))
        for d in range(0, sums.shape[1], LANES):
            for j in range(GROUP):
                at = (group * GROUP + j, d)
                scaled = load(gradients, at, LANES) * item(factors, (0, j))
                store(gradients, at, scaled + load(sums, at, LANES) * item(factors, (1, j)))


@device_function
def _average(rows: ndarray, count: int, out: ndarray) -> None:
    share = ONE / float32(count)
    for d in range(0, len(out), LANES):
        column = splat(0, LANES)
        for k in range(count):
            column += load(rows, (k, d), LANES)
        store(out, d, column * share)


@device_function
def _mean(capsules: ndarray, count: int, slopes: ndarray, centre: ndarray) -> float32:
    _average(capsules, count, centre)
    loss, factor = float32(0), float32(2) / float32(count)
    for k in range(count):
        _mix(slopes[k], factor, centre, -factor, capsules[k])
        loss -= _dot(slopes[k], slopes[k])
    return loss * float32(count / 4)


@device_function
def _div(capsules: ndarray, count: int, rows: ndarray, slopes: ndarray, backward: bool) -> float32:
    """For unit vectors `u`, the cosines of all pairs add up to half of `|Σ u|² - Σ |u|²`."""
    total, inverses, selves = rows[0, 0], rows[1, 0], rows[1, 2]  # The last two take two rows.
    share, squared = float32(2) / float32(count * (count - 1)), splat(0, LANES)
    for k in range(0, count, GROUP):
        squares = _dots(capsules, capsules, k)
        store(inverses, k, 1 / simd.sqrt(squares + EPSILON))
        store(selves, k, squares / (squares + EPSILON))
        squared -= simd.keep_first(load(selves, k, LANES), GROUP, 0.0)
    for d in range(0, len(total), LANES):
        column = splat(0, LANES)
        for k in range(count):
            column += item(inverses, k) * load(capsules, (k, d), LANES)
        store(total, d, column)
        squared += column * column
    for k in range(count * backward):
        inverse = item(inverses, k)
        along = ONE + inverse * _dot(capsules[k], total) - item(selves, k)
        _mix(slopes[k], share * inverse, total, -share * inverse * inverse * along, capsules[k])
    return simd.total(squared) * share / float32(2)


@device_function
def _softmax(out: ndarray, sharpness: float32, x: ndarray, dimension: int) -> None:
    peaks, masses = splat(-np.inf, LANES), splat(0, LANES)
    for d in range(0, len(out), LANES):
        scaled = simd.keep_first(sharpness * load(x, d, LANES), dimension - d, -np.inf)
        store(out, d, scaled)
        peaks = simd.maximum(peaks, scaled)
    peaks = simd.run_maxima(peaks, LANES)
    for d in range(0, len(out), LANES):
        mass = simd.exp(load(out, d, LANES) - peaks)
        store(out, d, mass)
        masses += mass
    _scale(out, ONE / simd.total(masses), out)


@device_function
def _entropy_of(spread: ndarray, slope: ndarray) -> float32:
    """The entropy of a distribution. Its gradient goes to `slope`, which may be `spread`."""
    terms = splat(0, LANES)
    for d in range(0, len(spread), LANES):
        p = load(spread, d, LANES)
        surprise = 0 - simd.log(p + EPSILON)
        terms += p * surprise
        store(slope, d, surprise - p / (p + EPSILON))
    return simd.total(terms)


@device_function
def _entropy(
    capsules: ndarray,
    count: int,
    sharpness: float32,
    dimension: int,
    rows: ndarray,
    slopes: ndarray,
) -> float32:
    spreads, centre, share = rows[0], rows[1, 0], ONE / float32(count)
    for k in range(count):
        inverse = ONE / np.sqrt(_dot(capsules[k], capsules[k]) + EPSILON)
        _softmax(spreads[k], sharpness * inverse, capsules[k], dimension)
    _average(spreads, count, centre)
    loss = -_entropy_of(centre, centre)
    for k in range(count):
        capsule, spread, slope = capsules[k], spreads[k], slopes[k]
        loss += share * _entropy_of(spread, slope)
        _mix(slope, share * sharpness, slope, -share * sharpness, centre)
        expected = _dot(spread, slope)
        for d in range(0, len(slope), LANES):
            store(slope, d, load(spread, d, LANES) * (load(slope, d, LANES) - expected))
        inverse = ONE / np.sqrt(_dot(capsule, capsule) + EPSILON)
        _mix(slope, inverse, slope, -inverse * inverse * inverse * _dot(capsule, slope), capsule)
    return loss


@device_function
def separate(
    capsules: ndarray,
    count: int,
    dimension: int,
    settings: tuple[int, float],
    rows: ndarray,
    slopes: ndarray,
    backward: bool,
) -> float32:
    """The diversity loss of two or more capsules. If `backward`, `slopes` gets its gradient.

    `rows` `[2, K, padded D]` is scratch.
    """
    separator, temperature = settings
    if separator == DIV:
        return _div(capsules, count, rows, slopes, backward)
    if separator == MEAN:
        return _mean(capsules, count, slopes, rows[0, 0])
    sharpness = float32(math.sqrt(dimension) / temperature)
    return _entropy(capsules, count, sharpness, dimension, rows, slopes)


@device_function
def add_scaled(out: ndarray, count: int, weight: float32, rows: ndarray) -> None:
    for k in range(count):
        _mix(out[k], ONE, out[k], weight, rows[k])
