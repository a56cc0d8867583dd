"""What every model must do, under both recipes, on a shop with planted tastes."""

from typing import get_args

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import drim_dist
from drim_dist.config import ModelName, Settings
from drim_dist.data.dataset import Dataset
from drim_dist.models.encoder import new_encoder
from drim_dist.models.finished import with_kernels, with_torch
from drim_dist.models.saved import SavedModel
from drim_dist.ragged import Ragged

MODELS = get_args(ModelName)
RECIPES = {
    "ours": {"epochs": 2, "dimension": 16, "negatives": 64},
    "paper": {
        "epochs": 6,
        "preset": "paper-books",
        "learning_rate": 0.01,
        "table_learning_rate": 0.04,
    },
}


@pytest.fixture(scope="module", params=[(m, r) for m in MODELS for r in RECIPES], ids="-".join)
def run(request, shop_data, tmp_path_factory):
    model, recipe = request.param
    folder = tmp_path_factory.mktemp("run")
    drim_dist.train(shop_data, folder, model=model, batch_size=512, **RECIPES[recipe])
    return folder


def test_it_beats_popularity(run, shop_data):
    scores = drim_dist.evaluate(run, shop_data, top_n=[20])
    ours, popular = scores["recall@20"], scores["popularity"]["recall@20"]
    if scores["model"]["name"] == "popular":
        assert ours == pytest.approx(popular)
    else:
        assert ours > 1.05 * popular


def test_it_exports_every_user(run, shop_data, tmp_path):
    drim_dist.export(run, shop_data, tmp_path, top_n=5)
    lists = pq.read_table(tmp_path).group_by("user_id").aggregate([("item_id", "count_distinct")])
    assert lists["item_id_count_distinct"].to_pylist() == [5] * Dataset(shop_data).num_users


def test_a_user_alone_equals_that_user_in_a_batch_after_another_load(run, shop_data):
    dataset, users = Dataset(shop_data), np.arange(40)

    def interests(model, rows):
        return model.interests(
            dataset.histories.select(rows), dataset.profiles.rows.select(rows), rows
        )

    together, model = interests(SavedModel.of_run(run), users), SavedModel.of_run(run)
    for user in users[::7]:
        vectors, active = interests(model, np.array([user]))
        np.testing.assert_array_equal(active[0], together.active[user])
        np.testing.assert_array_equal(vectors[active], together.vectors[user][active[0]])


@pytest.mark.parametrize("model", [name for name in MODELS if name != "popular"])
@pytest.mark.parametrize("has_profiles", [True, False])
def test_the_cpus_kernels_encode_as_the_gpus_pytorch_does(model, has_profiles):
    encoder = new_encoder(Settings(model=model, dimension=10), has_profiles).requires_grad_(False)
    torch.manual_seed(0)
    for parameter in encoder.double().parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    lengths = np.array([1, 0, 5, 50, 9])
    events, profiles = torch.randn(65, 10).numpy() / 3, torch.randn(5, 10).numpy()
    ours, theirs = (
        finish(encoder)(events, lengths, profiles if has_profiles else None)
        for finish in (with_kernels, with_torch)
    )
    np.testing.assert_array_equal(ours.active, theirs.active)
    np.testing.assert_allclose(ours.vectors[ours.active], theirs.vectors[ours.active], atol=1e-4)


def test_a_stranger_with_one_click_gets_one_interest(run):
    model, history = SavedModel.of_run(run), Ragged.from_lists([[3]])
    vectors, active = model.interests(history, Ragged.empty(1), np.array([-1]))
    assert active.sum() == 1
    assert np.isfinite(vectors).all()
    assert not model.contributions(history)[0, :, 1:].any()


@pytest.mark.parametrize("model", [name for name in MODELS if name != "popular"])
@pytest.mark.parametrize("num_interests", [1, 4])
@pytest.mark.parametrize("fill", [0.0, 1.0])
def test_empty_single_and_identical_histories_keep_gradients_finite(model, num_interests, fill):
    encoder = new_encoder(Settings(model=model, num_interests=num_interests, dimension=8), False)
    events = torch.full((20, 8), fill, requires_grad=True)
    windows = encoder.windows(torch.tensor([0, 1, 20]), torch.tensor([0, 1, 20]))
    capsules, penalties = encoder.extractor(events, windows)
    queries = encoder.read_out(capsules, windows, None, torch.ones(3, 8))
    (queries.sum() + penalties.sum()).backward()
    assert not capsules[~windows.active(capsules.shape[1])].any()
    assert all(each.grad.isfinite().all() for each in [events, *encoder.parameters()])
