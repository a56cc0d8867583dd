import numpy as np
import pytest
from numba import njit

from drim_dist.ops import simd
from drim_dist.ops.simd import LANES


def apply(function, values):
    @njit
    def kernel(values, out):
        for start in range(0, len(values), LANES):
            left = len(values) - start
            simd.store_first(out, start, function(simd.load_first(values, start, left)), left)

    out = np.full(len(values) + LANES, 7, np.float32)
    kernel(values, out)
    assert (out[len(values) :] == 7).all()
    return out[: len(values)]


def test_exp_is_accurate_and_cuts_off_before_denormals():
    values = np.append(np.linspace(-59, 88, 10_001), [-61, -1e30, -np.inf]).astype(np.float32)
    found = apply(simd.exp, values)
    assert found[:-3] == pytest.approx(np.exp(values[:-3].astype(float)), rel=1e-5, abs=0)
    assert not found[-3:].any()


def test_log_is_accurate():
    values = np.geomspace(1e-30, 1e30, 10_001).astype(np.float32)
    assert apply(simd.log, values) == pytest.approx(np.log(values.astype(float)), rel=5e-7)
