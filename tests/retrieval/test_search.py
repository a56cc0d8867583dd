"""One contract for every exact index."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.ragged import Ragged
from drim_dist.retrieval import exact
from drim_dist.retrieval.exact import ExactIndex, TorchIndex
from drim_dist.retrieval.faiss_index import FaissIndex, has_faiss
from drim_dist.retrieval.merge import Candidates, merge_candidates
from drim_dist.retrieval.search import ShardedIndex, retrieve
from tests.retrieval.brute_force import all_active, brute_force, entries, problems


def on(device, index):
    return lambda items, first_row=0: index(torch.tensor(items, device=device), first_row)


needs_faiss = pytest.mark.skipif(not has_faiss(), reason="faiss is not installed")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
every_index = pytest.mark.parametrize(
    "make",
    [
        pytest.param(on("cpu", ExactIndex), id="scan"),
        pytest.param(on("cpu", TorchIndex), id="torch"),
        pytest.param(on("cuda", ExactIndex), id="cuda", marks=needs_gpu),
        pytest.param(FaissIndex, id="faiss", marks=needs_faiss),
    ],
)


@every_index
@given(problems(), st.lists(st.floats(0, 1), max_size=2))
def test_uneven_shards_and_the_merge_equal_brute_force(make, problem, cuts):
    items, queries, top_n = problem
    bounds = [0, *sorted(int(cut * len(items)) for cut in cuts), len(items)]
    shards = [make(items[a:b], a) for a, b in pairwise(bounds)]
    index = ShardedIndex(shards) if cuts else shards[0]
    assert entries(index.search(queries, top_n)) == brute_force(items, queries, top_n)


@every_index
def test_a_list_longer_than_the_catalogue_is_short_and_valid(make):
    found = make(np.float32([[1], [3], [2]])).search(all_active([[[-1]]]), 5)
    assert found.rows.tolist() == [[0, 2, 1, -1, -1]]


@every_index
def test_identical_interests_and_equal_scores_give_distinct_items(make):
    found = make(np.ones((3000, 2), np.float32)).search(all_active(np.ones((1, 4, 2))), 10)
    assert entries(found) == [[(row, 2.0, 0) for row in range(10)]]


@every_index
def test_a_user_who_has_seen_the_best_3000_gets_the_next(make):
    items = np.arange(4000, 0, -1, dtype=np.float32)[:, None]
    found = make(items).search(all_active([[[1]], [[1]], [[1]]], [range(3000), [], [0]]), 3)
    assert found.rows.tolist() == [[3000, 3001, 3002], [0, 1, 2], [1, 2, 3]]


def test_the_scan_gives_the_same_bits_alone_in_a_batch_and_in_shards():
    torch.manual_seed(0)
    items, queries = torch.randn(2000, 36), all_active(torch.randn(600, 3, 36))
    together = entries(ExactIndex(items).search(queries, 20))
    shards = ShardedIndex([ExactIndex(items[:77]), ExactIndex(items[77:], 77)])
    for user in (0, 255, 599):
        assert entries(shards.search(queries.select([user]), 20)) == [together[user]]


def test_torch_gives_the_same_lists_a_few_users_at_a_time(monkeypatch):
    monkeypatch.setattr(exact, "SCORES_AT_ONCE", 3000)
    random = np.random.default_rng(0)
    items = random.integers(-9, 9, (500, 8)).astype(np.float32)
    queries = all_active(
        random.integers(-9, 9, (11, 2, 8)), random.integers(500, size=(11, 200)).tolist()
    )
    assert entries(TorchIndex(torch.tensor(items)).search(queries, 5)) == brute_force(
        items, queries, 5
    )


def test_retrieve_takes_tensors_and_ignores_inactive_interests():
    vectors, active = torch.tensor([[[0.0, 9.0], [1.0, 0.0]]]), torch.tensor([[False, True]])
    found = retrieve(ExactIndex(torch.eye(2)), vectors, active, Ragged.empty(1), 1)
    assert entries(found) == [[(0, 1.0, 1)]]


def test_the_merge_keeps_each_items_best_score_and_breaks_ties_by_row():
    def one(rows, scores, interest):
        return Candidates(np.int32([rows]), np.float32([scores]), np.int32([[interest] * 2]))

    merged = merge_candidates([one([7, 5], [-1, -3], 0), one([5, 2], [-0.5, -1], 1)], 5)
    assert entries(merged) == [[(5, -0.5, 1), (2, -1, 1), (7, -1, 0), *[(-1, -np.inf, -1)] * 2]]
