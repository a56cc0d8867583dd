import os
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import torch

import drim_dist
from drim_dist.config import ModelName
from drim_dist.models.saved import SavedModel
from drim_dist.storage import Location
from drim_dist.training.checkpoints import Checkpoints
from drim_dist.training.local import LocalTable
from drim_dist.training.world import World
from tests.training import on_ranks

each_spec = pytest.mark.parametrize("spec", on_ranks.SPECS, ids=lambda spec: spec.name)
each_size = pytest.mark.parametrize("size", [1, 2, 3])


@pytest.fixture(scope="module")
def ranks_out(shop_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    forkable = {
        "OMP_NUM_THREADS": "1",
        "NUMBA_NUM_THREADS": "1",
        "NUMBA_THREADING_LAYER": "workqueue",
    }
    command = [sys.executable, on_ranks.__file__, shop_data, out]
    subprocess.run(command, env=os.environ | forkable, check=True, timeout=600)
    return out


def by_hand(spec):
    """The same steps with a dense matrix of bag weights."""
    weight, squares = on_ranks.start(spec), torch.zeros(spec.num_rows)
    for step in range(1, on_ranks.NUM_STEPS + 1):
        bags, gradients, rate = on_ranks.batch(spec, step)
        mixing = torch.zeros(len(gradients), spec.num_rows)
        mixing.scatter_add_(1, bags.rows.long(), bags.weights)
        sums, change = mixing @ weight, mixing.T @ gradients
        if spec.optimiser == "adagrad":
            squares += change.square().mean(1)
            change /= squares.sqrt()[:, None] + 1e-8
        weight -= rate * change
    moments = {"squares": squares} if spec.optimiser == "adagrad" else {}
    return {"sums": sums, "weight": weight} | moments


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


@each_size
@each_spec
def test_updates_sum_over_ranks(ranks_out, spec, size):
    assert_same(torch.load(ranks_out / f"{size}.pt")[spec.name], by_hand(spec))


@each_size
@each_spec
def test_ten_steps_on_two_ranks_and_ten_elsewhere_equal_twenty(ranks_out, spec, size):
    assert_same(torch.load(ranks_out / f"{size}.pt")[f"{spec.name} resumed"], by_hand(spec))


@each_spec
def test_a_sharded_checkpoint_resumes_in_a_local_table(ranks_out, spec):
    table = LocalTable(spec, torch.device("cpu"), fused=False)
    Checkpoints(Location(ranks_out) / spec.name, World()).restore({}, {"table": table})
    found = on_ranks.take_steps(table, World(), range(11, on_ranks.NUM_STEPS + 1))
    assert_same(found, by_hand(spec))


@pytest.mark.parametrize("optimiser", ["sgd", "adagrad"])
def test_local_tables_and_any_number_of_ranks_train_one_model(
    ranks_out, shop_data, tmp_path, optimiser
):
    drim_dist.train(shop_data, tmp_path, table_optimiser=optimiser, **on_ranks.TRAINING)
    local = SavedModel.of_run(tmp_path)
    expected = local.item_vectors(0, local.manifest.num_items)
    for size in (1, 2, 3):
        model = SavedModel.of_run(ranks_out / f"{optimiser}-{size}")
        assert (model.manifest.tables, model.manifest.workers) == ("ShardedTable", size)
        assert np.abs(model.item_vectors(0, len(expected)) - expected).mean() < 1e-4
        checkup, local_checkup = model.manifest.curve[-1], local.manifest.curve[-1]
        assert checkup.loss == pytest.approx(local_checkup.loss, rel=1e-4)
        assert checkup.validation == pytest.approx(local_checkup.validation, abs=0.005)


@pytest.mark.parametrize("model", get_args(ModelName))
def test_every_model_trains_sharded_as_it_does_locally(ranks_out, shop_data, tmp_path, model):
    drim_dist.train(shop_data, tmp_path, model=model, **on_ranks.TRAINING)
    local, sharded = (SavedModel.of_run(run) for run in (tmp_path, ranks_out / model))
    assert sharded.manifest.workers == 2
    assert np.abs(sharded.item_vectors() - local.item_vectors()).mean() < 1e-4
    assert np.abs(sharded.sample_interests.vectors - local.sample_interests.vectors).mean() < 1e-3
