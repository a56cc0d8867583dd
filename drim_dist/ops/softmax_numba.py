"""The CPU kernel that matches `softmax_reference`, with one `[B, M]` buffer in place of eight."""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from drim_dist.ops import simd
from drim_dist.ops.simd import LANES
from drim_dist.ops.softmax_reference import LEFT_OUT, Negatives
from drim_dist.ops.threads import as_arrays, use_threads

_kernel = njit(cache=True, fastmath=True, error_model="numpy", parallel=True, nogil=True)

_LEFT_OUT = np.float32(LEFT_OUT)


def sampled_softmax(
    queries: Tensor, positives: Tensor, target_rows: Tensor, negatives: Negatives
) -> Tensor:
    dense = (each.contiguous() for each in (queries, positives, negatives.vectors))
    return _SampledSoftmax.apply(*dense, target_rows, negatives)


class _SampledSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Any) -> Tensor:
        queries, positives, vectors, target_rows, negatives = inputs
        use_threads()
        if vectors.ndim == 2:
            terms = queries @ vectors.T
        else:
            terms = torch.empty(vectors.shape[:2])
            _own_scores(*as_arrays((queries, vectors, terms)))
        peaks, sums = torch.empty(2, len(queries))
        drawn = torch.atleast_2d(negatives.rows, negatives.log_expected)
        _exponentiate(*as_arrays((terms, *drawn, target_rows, peaks, sums)))
        margins = peaks + sums.log() - positives
        context.save_for_backward(queries, vectors, terms, sums, margins)
        return torch.nn.functional.softplus(margins)

    @staticmethod
    def backward(context: Any, to_losses: Tensor) -> tuple[Tensor | None, ...]:
        queries, vectors, terms, sums, margins = context.saved_tensors
        to_margins = to_losses * margins.sigmoid()
        scales = (to_margins / sums)[:, None]
        if vectors.ndim == 2:
            to_queries, to_vectors = terms @ vectors, terms.T @ (queries * scales)
        else:
            to_queries, to_vectors = torch.zeros_like(queries), torch.empty_like(vectors)
            _own_gradients(*as_arrays((queries * scales, vectors, terms, to_queries, to_vectors)))
        return to_queries.mul_(scales), -to_margins, to_vectors, None, None


# Without fastmath, which would cancel the rounding inside `simd.exp`.
@njit(cache=True, error_model="numpy", parallel=True, nogil=True)
def _exponentiate(
    terms: np.ndarray,
    rows: np.ndarray,
    log_expected: np.ndarray,
    target_rows: np.ndarray,
    peaks: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Turn each example's scores into `exp(logit - peak)`, in place."""
    width = terms.shape[1]
    whole = width - width % LANES
    for b in prange(len(terms)):
        own, draw, target = terms[b], np.intp(b) % len(rows), target_rows[b]
        for m in range(width):
            logit = own[m] - log_expected[draw, m]
            own[m] = _LEFT_OUT if rows[draw, m] == target else logit
        rest = simd.keep_first(simd.load_first(own, whole, width - whole), width - whole, -3e38)
        highest = rest
        for m in range(0, whole, LANES):
            highest = simd.maximum(highest, simd.load(own, m, LANES))
        peak = simd.run_maxima(highest, LANES)
        total = simd.keep_first(simd.exp(rest - peak), width - whole, 0.0)
        simd.store_first(own, whole, total, width - whole)
        for m in range(0, whole, LANES):
            term = simd.exp(simd.load(own, m, LANES) - peak)
            simd.store(own, m, term)
            total = total + term
        peaks[b], sums[b] = simd.total(peak) / LANES, simd.total(total)


@_kernel
def _own_scores(queries: np.ndarray, vectors: np.ndarray, scores: np.ndarray) -> None:
    for b in prange(len(queries)):
        for m in range(vectors.shape[1]):
            score = np.float32(0)
            for d in range(vectors.shape[2]):
                score += queries[b, d] * vectors[b, m, d]
            scores[b, m] = score


@_kernel
def _own_gradients(
    queries: np.ndarray,
    vectors: np.ndarray,
    terms: np.ndarray,
    to_queries: np.ndarray,
    to_vectors: np.ndarray,
) -> None:
    for b in prange(len(queries)):
        for m in range(vectors.shape[1]):
            term = terms[b, m]
            for d in range(vectors.shape[2]):
                to_queries[b, d] += term * vectors[b, m, d]
                to_vectors[b, m, d] = term * queries[b, d]
