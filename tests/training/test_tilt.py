import numpy as np
import pyarrow as pa
import pytest

import drim_dist
from drim_dist.data.dataset import Dataset
from drim_dist.models.saved import SavedModel
from drim_dist.training.tilt import tilted_scales

SMALL = {"epochs": 6, "dimension": 32, "batch_size": 256, "negatives": 128}


def test_scales_by_hand():
    # Of the 18 events, 3 have log2(1 + count) = 2 and 15 have 4, for a mean of 11/3.
    expected = [1, 2 ** ((2 - 11 / 3) / 2), 2 ** ((4 - 11 / 3) / 2)]
    assert tilted_scales(np.array([0, 3, 15]), 0.5) == pytest.approx(expected)


@pytest.fixture(scope="module")
def tasteless(tmp_path_factory):
    """A sparse log in which every user draws from one skewed catalogue."""
    folder, random = tmp_path_factory.mktemp("tasteless"), np.random.default_rng(0)
    chances = 1 / np.arange(20, 4020)
    items = random.choice(4000, 12_000, p=chances / chances.sum())
    log = pa.table({"user_id": np.arange(12_000) // 8, "item_id": items})
    drim_dist.prepare(log, folder / "data", min_count=1, split="leave-one-out")
    drim_dist.train(folder / "data", folder / "chosen", **SMALL)
    drim_dist.train(folder / "data", folder / "none", popularity_tilt=0, **SMALL)
    return folder


def test_where_tastes_cannot_be_learnt_the_model_falls_back_on_popularity(tasteless):
    chosen, none = (
        drim_dist.evaluate(tasteless / run, tasteless / "data", top_n=[50])
        for run in ("chosen", "none")
    )
    best = chosen["popularity"]["hit_rate@50"]
    assert none["hit_rate@50"] < 0.3 * best < 0.75 * best < chosen["hit_rate@50"]


def test_the_tilt_scales_items_and_leaves_interests_alone(tasteless):
    chosen, none = (drim_dist.Recommender.load(tasteless / run) for run in ("chosen", "none"))
    users = none.vocabulary.match([drim_dist.recommender.Request([0, 1, 2, 3, 4])])
    assert np.array_equal(chosen.interests(users).vectors, none.interests(users).vectors)
    scales = tilted_scales(none.model.item_counts, chosen.model.manifest.popularity_tilt)
    assert np.allclose(chosen.model.item_vectors(), none.model.item_vectors() * scales[:, None])


def test_refresh_keeps_the_measured_models_tilt(tasteless):
    run = tasteless / "refreshed"
    measured = drim_dist.train(tasteless / "data", run, **SMALL)["popularity_tilt"]
    drim_dist.refresh(run, tasteless / "data")
    fresh = SavedModel.of_run(run)
    assert fresh.manifest.popularity_tilt == measured > 0
    assert fresh.settings.popularity_tilt is None


def test_test_events_have_no_say_in_the_tilt(tasteless, monkeypatch):
    monkeypatch.delattr(Dataset, "test")
    asked, held_out = [], Dataset.held_out
    monkeypatch.setattr(
        Dataset, "held_out", lambda *given: asked.append(given[2]) or held_out(*given)
    )
    drim_dist.train(tasteless / "data", tasteless / "watched", **SMALL | {"epochs": 1})
    assert (np.stack(asked) <= Dataset(tasteless / "data").test_starts).all()
