from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.retrieval.diversity import diversified
from drim_dist.retrieval.scan import ScanIndex
from tests.retrieval.brute_force import all_active, brute_force, entries, problems


def comirec(pool, categories, weight, top_n):
    """The paper's Algorithm 1, over a pool of each item's best score."""
    chosen = []

    def value(row):
        others = sum(categories[row] != categories[each] for each in chosen)
        return pool[row] + weight * others, pool[row], -row

    while len(chosen) < min(top_n, len(pool)):
        chosen.append(max(pool.keys() - chosen, key=value))
    return chosen + [-1] * (top_n - len(chosen))


@given(problems(), st.sampled_from([0, 0.5, 8]))
def test_aggregation_is_comirecs(problem, weight):
    items, queries, top_n = problem
    top_n, categories = min(top_n, 12), np.arange(len(items)) % 4 - 1
    found = diversified(ScanIndex(items), queries, top_n, categories, weight, 0)
    for user in range(len(queries)):
        fetched = brute_force(items, queries.select([user]).by_interest(), top_n)
        pool = {
            row: score for row, score, _ in sorted(e for each in fetched for e in each) if row >= 0
        }
        assert found.rows[user].tolist() == comirec(pool, categories, weight, top_n)


@given(problems(), st.integers(1, 4), st.sampled_from([0, 2]))
def test_every_active_interest_gets_its_quota(problem, quota, weight):
    items, queries, top_n = problem
    found = diversified(ScanIndex(items), queries, top_n, np.arange(len(items)) % 3, weight, quota)
    plain = brute_force(items, queries, top_n)
    for listed, expected, active in zip(entries(found), plain, queries.active, strict=True):
        rows = [row for row, _, _ in listed if row >= 0]
        assert len(rows) == len(set(rows)) == sum(row >= 0 for row, _, _ in expected)
        counts = Counter(interest for _, _, interest in listed)
        assert all(
            counts[k] >= min(quota, len(rows) // active.sum()) for k in np.flatnonzero(active)
        )


def test_a_weak_interest_takes_the_last_places():
    items = np.float32([[9, 0], [8, 0], [7, 0], [6, 0], [0, 2], [0, 1]])
    found = diversified(ScanIndex(items), all_active([np.eye(2)]), 4, np.zeros(6, int), 0, 1)
    assert entries(found) == [[(0, 9, 0), (1, 8, 0), (2, 7, 0), (4, 2, 1)]]
