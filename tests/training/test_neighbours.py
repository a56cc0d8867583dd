from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.ragged import Ragged
from drim_dist.training.neighbours import REACH, strongest_neighbours


@given(st.lists(st.lists(st.integers(0, 7), max_size=9), min_size=1, max_size=6), st.integers(1, 8))
def test_neighbours_match_brute_force(histories, limit):
    training = Ragged.from_lists(histories)
    rows, strengths = strongest_neighbours(
        training, np.bincount(training.values, minlength=8), limit
    )
    for item in range(8):
        expected = Counter()
        for history in histories:
            for here in np.flatnonzero(np.array(history) == item):
                for there, other in enumerate(history):
                    if other != item and abs(here - there) <= REACH:
                        expected[other] += 1 / abs(here - there)
        used = strengths[item] > 0
        assert strengths[item, used] == pytest.approx([s for _, s in expected.most_common(limit)])
        assert strengths[item, used] == pytest.approx([expected[r] for r in rows[item, used]])
        assert len(set(rows[item, used])) == used.sum()
