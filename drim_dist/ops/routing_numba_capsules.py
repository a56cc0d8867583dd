"""The Numba kernel's work on one example's capsules: squash, the separators and their gradients.

Every row here is padded with zeros to a whole number of vectors.
"""

import math
from typing import get_args

import numpy as np
from numpy import float32, ndarray

from drim_dist.ops import routing_reference, simd
from drim_dist.ops.simd import LANES, device_function, load, splat, store

SEPARATORS = get_args(routing_reference.Separator)
NONE, DIV, MEAN, ENTROPY = (SEPARATORS.index(name) for name in ("none", "div", "mean", "entropy"))
EPSILON = float32(routing_reference.EPSILON)
ONE = float32(1)
NUM_SPARE = 3
"""The separators' scratch is `[NUM_SPARE, K, padded D]`."""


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
def squash(sums: ndarray, count: int, capsules: ndarray) -> None:
    for k in range(count):
        square = _dot(sums[k], sums[k])
        _scale(capsules[k], np.sqrt(square + EPSILON) / (ONE + square), sums[k])


@device_function
def squash_backward(sums: ndarray, count: int, gradients: ndarray) -> None:
    """Turn the capsules' gradients into those of the sums, in place."""
    for k in range(count):
        square = _dot(sums[k], sums[k])
        factor = np.sqrt(square + EPSILON) / (ONE + square)
        slope = factor * (ONE / (square + EPSILON) - float32(2) / (ONE + square))
        _mix(gradients[k], factor, gradients[k], slope * _dot(sums[k], gradients[k]), sums[k])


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
def _div(units: ndarray, count: int, margin: float32, slopes: ndarray, backward: bool) -> float32:
    loss, share = float32(0), float32(2) / float32(count * (count - 1))
    for j in range(count):
        if backward:
            _scale(slopes[j], float32(0), units[j])
        for k in range(j):
            cosine = _dot(units[j], units[k])
            loss += margin if cosine < margin else cosine
            if backward and cosine >= margin:
                _mix(slopes[j], ONE, slopes[j], share, units[k])
                _mix(slopes[k], ONE, slopes[k], share, units[j])
    return loss * share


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
    units: ndarray, count: int, sharpness: float32, dimension: int, slopes: ndarray, spare: ndarray
) -> float32:
    spreads, centre, share = spare[1], spare[2, 0], ONE / float32(count)
    for k in range(count):
        _softmax(spreads[k], sharpness, units[k], dimension)
    _average(spreads, count, centre)
    loss = -_entropy_of(centre, centre)
    for k in range(count):
        spread, slope = spreads[k], slopes[k]
        loss += share * _entropy_of(spread, slope)
        _mix(slope, share * sharpness, slope, -share * sharpness, centre)
        expected = _dot(spread, slope)
        for d in range(0, len(slope), LANES):
            store(slope, d, load(spread, d, LANES) * (load(slope, d, LANES) - expected))
    return loss


@device_function
def separate(
    capsules: ndarray,
    count: int,
    dimension: int,
    settings: tuple[int, float, float],
    spare: ndarray,
    slopes: ndarray,
    backward: bool,
) -> float32:
    """The diversity loss of two or more capsules. If `backward`, `slopes` gets its gradient."""
    separator, margin, temperature = settings
    if separator == MEAN:
        return _mean(capsules, count, slopes, spare[0, 0])
    units = spare[0]
    for k in range(count):
        _scale(units[k], ONE / np.sqrt(_dot(capsules[k], capsules[k]) + EPSILON), capsules[k])
    if separator == DIV:
        loss = _div(units, count, float32(margin), slopes, backward)
    else:
        sharpness = float32(math.sqrt(dimension) / temperature)
        loss = _entropy(units, count, sharpness, dimension, slopes, spare)
    for k in range(count if backward else 0):
        inverse = ONE / np.sqrt(_dot(capsules[k], capsules[k]) + EPSILON)
        _mix(slopes[k], inverse, slopes[k], -inverse * _dot(units[k], slopes[k]), units[k])
    return loss


@device_function
def add_scaled(out: ndarray, count: int, weight: float32, rows: ndarray) -> None:
    for k in range(count):
        _mix(out[k], ONE, out[k], weight, rows[k])
