import numpy as np
import pytest
import torch

from drim_dist.config import Settings
from drim_dist.training.sampling import Dropout, Sampler, gaps, step_key

CPU = torch.device("cpu")
COUNTS = np.array([0, 1, 5, 40, 200])


def key(seed, step):
    return torch.tensor(step_key(seed, step))


@pytest.mark.parametrize("share", [0, 0.5])
def test_draws_follow_their_correction_and_skip_items_without_events(share):
    sampler = Sampler(COUNTS, Settings(negatives=50_000, popular_negatives=share), CPU)
    drawn = sampler.draw(key(0, 0), torch.arange(1)).bincount().float()
    assert drawn[0] == 0
    torch.testing.assert_close(drawn[1:], sampler.log_expected[1:].exp(), rtol=0.05, atol=0)


def test_own_negatives_depend_on_the_seed_the_step_and_the_place_alone():
    sampler = Sampler(np.ones(1000, int), Settings(negatives=5, share_negatives=False), CPU)
    places = torch.arange(8)
    drawn = sampler.draw(key(0, 0), places)
    assert len(drawn.unique(dim=0)) == 8
    assert sampler.draw(key(0, 0), places[5:]).equal(drawn[5:])
    for other in key(0, 1), key(1, 0):
        assert (sampler.draw(other, places) == drawn).float().mean() < 0.1


def test_dropout_keeps_the_mean_and_changes_each_step():
    dropout, ones, labels = Dropout(0.3, 64, CPU), torch.ones(500, 64), torch.arange(500)
    dropped = dropout(ones, key(0, 0), labels)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.02)
    assert dropped.mean() == pytest.approx(1, abs=0.03)
    assert not dropped.equal(dropout(ones, key(0, 1), labels))


@pytest.mark.parametrize(
    ("length", "shares"), [(5, [1]), (12, [4 / 8, 1 / 8, 3 / 8]), (50, [4 / 8, *[1 / 8] * 4])]
)
def test_half_the_examples_hide_a_few_events_and_short_histories_none(length, shares):
    places = torch.arange(20_000)
    hidden = gaps(key(0, 0), places, torch.full_like(places, length), lookahead=4)
    assert (hidden.bincount() / len(places)).tolist() == pytest.approx(shares, abs=0.015)
