import numpy as np
import pytest

from drim_dist.evaluation.intervals import estimate


@pytest.mark.parametrize(
    ("hits", "users", "expected"),
    [(50, 100, (0.5, 0.4038, 0.5962)), (0, 20, (0, 0, 0.1611)), (20, 20, (1, 0.8389, 1))],
)
def test_a_hit_rate_has_wilsons_interval(hits, users, expected):
    assert estimate("hit_rate@50", np.arange(users) < hits) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("metric", ["hit_rate@50", "recall@50"])
def test_the_interval_holds_the_truth_95_times_in_100(metric):
    samples = np.random.default_rng(0).random((2000, 500)) < 0.2
    found = [estimate(metric, sample) for sample in samples]
    assert np.mean([each.low < 0.2 < each.high for each in found]) == pytest.approx(0.95, abs=0.015)


def test_one_user_settles_nothing():
    assert estimate("ndcg@50", np.array([0.3])) == (0.3, 0, 1)
