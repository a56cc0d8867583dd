"""Search problems, and their answers worked out in plain Python."""

import numpy as np
from hypothesis import strategies as st

from drim_dist.ragged import Ragged
from drim_dist.retrieval.search import Queries


@st.composite
def problems(draw):
    """Small whole numbers make every score exact, and ties common."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    num_items = draw(st.sampled_from([1, 3, 23, 24, 25, 200, 481, 1100]))
    num_users, num_interests = draw(st.integers(1, 7)), draw(st.integers(1, 6))
    dimension, negative = draw(st.sampled_from([1, 2, 9, 36])), draw(st.booleans())
    items = random.integers(*((1, 5) if negative else (-4, 5)), (num_items, dimension))
    shape = (num_users, num_interests, dimension)
    vectors = random.integers(*((-4, 0) if negative else (-4, 5)), shape)
    seen = [random.integers(num_items, size=random.choice([0, 5, 300])) for _ in range(num_users)]
    queries = Queries(
        vectors.astype(np.float32),
        random.random(shape[:2]) < 0.7,
        Ragged.from_lists(seen),
        random.random(num_items) < 0.5 if draw(st.booleans()) else None,
    )
    return items.astype(np.float32), queries, draw(st.sampled_from([1, 2, 10, 100]))


def brute_force(items, queries, top_n):
    """Each user's `(row, score, interest)`: N for each interest, then the best N of the K × N."""
    lists = []
    for vectors, active, seen in zip(
        queries.vectors, queries.active, queries.excluded.tolist(), strict=True
    ):
        rows = set(range(len(items))) - set(seen)
        rows = [row for row in rows if queries.allowed is None or queries.allowed[row]]
        pool = []
        for interest in np.flatnonzero(active).tolist():
            scores = (items @ vectors[interest]).tolist()
            pool += sorted((-scores[row], row, interest) for row in rows)[:top_n]
        best = {}
        for negated, row, interest in sorted(pool):
            best.setdefault(row, (row, -negated, interest))
        found = list(best.values())[:top_n]
        lists.append(found + [(-1, -np.inf, -1)] * (top_n - len(found)))
    return lists


def entries(candidates):
    return [
        list(zip(*user, strict=True))
        for user in zip(*(a.tolist() for a in candidates), strict=True)
    ]


def all_active(vectors, excluded=None, allowed=None):
    vectors = np.asarray(vectors, np.float32)
    excluded = Ragged.from_lists(excluded or [[]] * len(vectors))
    return Queries(vectors, np.ones(vectors.shape[:2], bool), excluded, allowed)
