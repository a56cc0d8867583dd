"""Means over users, with 95% confidence intervals."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def estimate(metric: str, values: np.ndarray) -> Estimate:
    """The estimate of a metric such as `recall@50` from each user's value of it."""
    return proportion(values) if metric.startswith("hit_rate") else mean(values)


def proportion(outcomes: np.ndarray) -> Estimate:
    """Wilson's interval, which stays honest when hits are few or none."""
    share, prior = float(outcomes.mean()), Z**2 / len(outcomes)
    centre = (share + prior / 2) / (1 + prior)
    reach = math.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    return Estimate(share, max(0, min(share, centre - reach)), min(1, max(share, centre + reach)))


def mean(values: np.ndarray, lowest: float = 0.0) -> Estimate:
    """The normal interval, for values between `lowest` and 1."""
    centre = float(values.mean())
    reach = Z * float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.inf
    return Estimate(centre, max(lowest, centre - reach), min(1.0, centre + reach))
