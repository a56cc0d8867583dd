import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.evaluation.baselines import past_purchases
from drim_dist.evaluation.metrics import per_user
from drim_dist.ragged import Ragged
from drim_dist.retrieval.eligibility import Popularity


def test_one_hit_at_rank_one_of_five_targets():
    found = per_user(np.array([[1, 9, -1]]), Ragged.from_lists([[1, 2, 3, 4, 5]]), 10)
    expected = {"hit_rate": 1, "recall": 0.2, "ndcg": 0.339}
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected, abs=5e-4)


def test_padding_never_hits_an_unknown_target():
    found = per_user(np.array([[-1, -1], [3, -1]]), Ragged.from_lists([[-1], [-1, 3]]), 2)
    assert found["recall"].tolist() == [0, 0.5]


users = st.tuples(st.permutations(range(8)), st.lists(st.integers(0, 12), min_size=1))


@given(st.lists(users, min_size=1), st.integers(1, 10))
def test_metrics_follow_their_definitions(users, top_n):
    lists, targets = zip(*users, strict=True)
    found = per_user(np.array(lists), Ragged.from_lists(targets), top_n)
    for user, (rows, wanted) in enumerate(users):
        ranks = [rank for rank, row in enumerate(rows[:top_n]) if row in wanted]
        ideal = sum(1 / math.log2(rank + 2) for rank in range(min(len(set(wanted)), top_n)))
        assert found["hit_rate"][user] == bool(ranks)
        assert found["recall"][user] == len(ranks) / len(set(wanted))
        assert found["ndcg"][user] == pytest.approx(
            sum(1 / math.log2(r + 2) for r in ranks) / ideal
        )


def test_past_purchases_go_by_frequency_then_recency_then_popularity():
    popularity = Popularity(np.array([1, 9, 5, 7, 3, 8]), allowed=np.arange(6) != 5)
    rows = past_purchases(Ragged.from_lists([[4, 4, 0, 5, 1], []]), popularity, 4)
    assert rows.tolist() == [[4, 1, 0, 3], [1, 3, 2, 4]]
