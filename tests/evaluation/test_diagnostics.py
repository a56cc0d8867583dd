from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.data.dataset import Dataset
from drim_dist.evaluation import diagnostics
from drim_dist.evaluation.diagnostics import Probe, overlap
from drim_dist.evaluation.portraits import portraits
from drim_dist.evaluation.scoring import evaluate_users
from drim_dist.ragged import Ragged


def shared(lists):
    return np.mean([len(set(a) & set(b)) / len(a) for a, b in combinations(lists, 2)])


def test_overlap_skips_padding_and_inactive_interests():
    lists = np.array([[[1, 2, -1], [2, 3, -1], [1, 2, -1]]] * 3)
    active = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0]], bool)
    assert diagnostics.list_overlaps(lists, active) == pytest.approx([2 / 3, 1 / 2])


@given(st.integers(0, 999), st.integers(1, 5), st.integers(1, 8))
def test_overlap_equals_that_of_sets(seed, num_interests, top_n):
    rng = np.random.default_rng(seed)
    lists = rng.random((6, num_interests, 10)).argsort()[..., :top_n]
    active = rng.random((6, num_interests)) < 0.7
    expected = [shared(own[on]) for own, on in zip(lists, active, strict=True) if on.sum() > 1]
    assert diagnostics.list_overlaps(lists, active) == pytest.approx(expected)


def test_cosine_is_the_mean_over_active_pairs():
    directions = np.array([[[1.0, 0], [0, 1], [-1, 0]]] * 2)
    active = np.array([[1, 1, 1], [1, 0, 1]], bool)
    assert diagnostics.interest_cosines(directions, active) == pytest.approx([-1 / 3, -1])


def test_hits_go_to_the_interest_that_fetched_them():
    rows = np.array([[5, 6, 7], [5, 8, -1], [5, 6, 7]])
    interests = np.array([[0, 2, 2], [1, 0, -1], [-1, -1, -1]])
    targets = Ragged.from_lists([[6, 7, 7, 8], [8], [5]])
    assert diagnostics.hits_by_interest(rows, interests, targets, 4).tolist() == [1, 0, 2, 0]


def test_diversity_leaves_out_items_with_no_category():
    categories = np.array([[0, 0, 1, -1], [3, 3, 3, 3], [2, -1, -1, -1]])
    assert diagnostics.category_diversities(categories) == pytest.approx([2 / 3, 0])


def test_the_strongest_pair_is_active_even_with_no_places():
    vectors = np.arange(9).reshape(3, 3, 1)
    active = np.array([[1, 1, 1], [0, 1, 1], [1, 0, 0]], bool)
    places = np.array([[5, 10, 35], [0, 0, 50], [50, 0, 0]])
    pairs = diagnostics.strongest_pairs(vectors, active, places)
    assert pairs[..., 0].tolist() == [[2, 1], [5, 4]]


def test_a_runs_overlap_equals_brute_force(shop_run, shop_data):
    probe = Probe.of_run(shop_run, Dataset(shop_data), size=40)
    scores = probe.vectors @ probe.model.item_vectors().T
    for user, seen in enumerate(probe.users.histories.tolist()):
        scores[user, :, seen] = -np.inf
    lists = np.argsort(-scores)[..., :50]
    each = [shared(own[on]) for own, on in zip(lists, probe.active, strict=True) if on.sum() > 1]
    assert len(probe.users) == 40
    assert overlap(shop_run, shop_data, max_users=40) == pytest.approx(np.mean(each), abs=1e-3)


def test_the_hits_are_those_that_evaluate_counts(shop_run, shop_data):
    dataset = Dataset(shop_data)
    recall = evaluate_users(shop_run, shop_data, top_n=50).model["recall@50"]
    num_targets = [len(set(each)) for each in dataset.test.targets.tolist()]
    assert Probe.of_run(shop_run, dataset).diagnose().hits.sum() == round(recall @ num_targets)


def test_a_portrait_shows_the_users_own_history_and_targets(shop_run, shop_data):
    dataset = Dataset(shop_data)
    test, ids = dataset.test, np.array(dataset.item_ids.to_pylist(), str)
    users = [str(each) for each in dataset.user_ids.take(test.user_rows).to_pylist()]
    shown = portraits(Probe.of_run(shop_run, dataset))
    assert len(shown) == 3
    for portrait in shown:
        at = [users.index(portrait.user_id)]
        history, targets = (ids[each.select(at).flat()] for each in (test.histories, test.targets))
        assert [item.item_id for item, _ in portrait.history] == list(history[::-1][:10])
        assert {interest for _, interest in portrait.history} <= set(portrait.fetched)
        for item in (item for items in portrait.fetched.values() for item in items):
            assert item.item_id not in history
            assert item.is_target == (item.item_id in targets)
