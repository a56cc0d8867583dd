import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import drim_dist
from drim_dist.data.dataset import Dataset
from drim_dist.errors import DrimError, InputError
from drim_dist.models.saved import SavedModel
from drim_dist.training.learner import Learner

SMALL = {"dimension": 16, "negatives": 64, "batch_size": 256}


def prepared(folder, histories, **options):
    events = [
        (user, item, at) for user, items in histories.items() for at, item in enumerate(items)
    ]
    log = pa.table(list(zip(*events, strict=True)), names=["user_id", "item_id", "position"])
    drim_dist.prepare(log, folder, min_count=1, **options)
    return folder


def planted(num_users, num_tastes, length, num_categories=12):
    """Each user draws from a few categories, and item `i` is in category `i // 20`."""
    rng = np.random.default_rng(0)
    return {
        user: rng.permutation(
            (
                20 * rng.choice(num_categories, num_tastes, replace=False)[:, None] + np.arange(20)
            ).ravel()
        )[:length].tolist()
        for user in range(num_users)
    }


def vectors(run, **which):
    return SavedModel.of_run(run, **which).item_vectors()


def test_three_interests_find_three_tastes_and_beat_one(tmp_path):
    histories = planted(800, num_tastes=3, length=25, num_categories=40)
    data, recalls = prepared(tmp_path / "data", histories), {}
    for count in (1, 3):
        settings = SMALL | {"dimension": 12}
        drim_dist.train(data, tmp_path / f"{count}", interests=count, epochs=12, **settings)
        recalls[count] = drim_dist.evaluate(tmp_path / f"{count}", data, top_n=[40])["recall@40"]
    assert recalls[3] > 1.1 * recalls[1]
    lists = drim_dist.Recommender.load(tmp_path / "3").recommend(histories, top_n=40)
    found = lists["item_id"].to_numpy().reshape(-1, 40) // 20
    covered = [{item // 20 for item in histories[user]} <= set(found[user]) for user in histories]
    assert np.mean(covered) > 0.8


def test_held_out_events_change_no_weight(tmp_path):
    histories = planted(200, num_tastes=2, length=12)
    swapped = {user: items[:-2] + histories[199 - user][-2:] for user, items in histories.items()}
    models = []
    for name, each in ("first", histories), ("second", swapped):
        data = prepared(tmp_path / name / "data", each, split="leave-one-out")
        drim_dist.train(data, tmp_path / name / "run", epochs=1, popularity_tilt=0.04, **SMALL)
        models.append(SavedModel.of_run(tmp_path / name / "run").manifest)
    assert models[0].data_fingerprint != models[1].data_fingerprint
    assert models[0].files == models[1].files


def test_an_item_with_attributes_and_no_events_is_recommended(tmp_path):
    ids = [*range(240), 1000]
    items = pa.table({"item_id": ids, "category": [f"c{item // 20 % 50}" for item in ids]})
    data = prepared(tmp_path / "data", planted(300, num_tastes=1, length=10), items=items)
    drim_dist.train(data, tmp_path / "run", epochs=8, **SMALL)
    lists = drim_dist.Recommender.load(tmp_path / "run").recommend({"u": [1, 2, 3]}, top_n=20)
    assert 1000 in lists["item_id"].to_pylist()


def test_a_profile_changes_the_interests(shop_run, shop_data):
    dataset, model, rows = Dataset(shop_data), SavedModel.of_run(shop_run), np.arange(20)
    history = dataset.histories.select(np.zeros(20, int))
    interests = model.interests(history, dataset.profiles.rows.select(rows), rows).vectors
    profiles = {tuple(each) for each in dataset.profiles.rows.select(rows).tolist()}
    assert len(np.unique(interests, axis=0)) == len(profiles) > 1


def test_epochs_are_exact_and_the_none_split_holds_nothing_out(tmp_path):
    data = prepared(tmp_path / "data", planted(101, 2, length=8), split="none")
    result = drim_dist.train(data, tmp_path / "run", epochs=3, **SMALL)
    assert (result["num_examples"], result["validation"]) == (3 * 101 * 7, {})
    events = EventAccumulator(str(tmp_path / "run/tensorboard/model")).Reload()
    assert [each.step for each in events.Scalars("loss")] == [3, 6, 9]


def test_training_stops_by_itself_and_saves_its_best_weights(tmp_path):
    data = prepared(tmp_path / "data", planted(101, 2, length=8), split="none")
    result = drim_dist.train(
        data, tmp_path / "run", patience=1, max_epochs=900, popularity_tilt=0, **SMALL
    )
    curve = SavedModel.of_run(tmp_path / "run").manifest.curve
    assert result["num_examples"] == curve[-1].epoch * 101 * 6 < 900 * 101 * 6
    scores = drim_dist.evaluate(tmp_path / "run", data, part="validation", top_n=[50])
    assert scores["ndcg@50"] == pytest.approx(max(c.validation["ndcg@50"] for c in curve), abs=1e-3)


@pytest.mark.parametrize("recipe", [{}, {"preset": "paper-ours", "negatives": 5}])
def test_an_interrupted_run_resumes_to_the_same_weights(shop_data, tmp_path, monkeypatch, recipe):
    settings = SMALL | recipe | {"epochs": 2}
    drim_dist.train(shop_data, tmp_path / "whole", **settings)
    step, steps = Learner.step, []

    def stop_once(learner, number):
        steps.append(number)
        if len(steps) == 36:
            raise KeyboardInterrupt
        return step(learner, number)

    monkeypatch.setattr(Learner, "step", stop_once)
    with pytest.raises(KeyboardInterrupt):
        drim_dist.train(shop_data, tmp_path / "cut", checkpoint_minutes=0, **settings)
    drim_dist.train(shop_data, tmp_path / "cut", **settings)
    assert steps[36] == 32
    np.testing.assert_array_equal(vectors(tmp_path / "cut"), vectors(tmp_path / "whole"))


def test_other_settings_data_or_files_are_refused_and_left_alone(shop_data, tmp_path):
    run, other = tmp_path / "run", prepared(tmp_path / "other", planted(20, 1, 6))
    first = drim_dist.train(shop_data, run, epochs=1, **SMALL)
    with pytest.raises(InputError, match="seed is 0, not 5"):
        drim_dist.train(shop_data, run, epochs=1, seed=5, **SMALL)
    with pytest.raises(InputError, match="its data is"):
        drim_dist.train(other, run, epochs=1, **SMALL)
    with pytest.raises(InputError, match="already holds other files"):
        drim_dist.train(shop_data, other, epochs=1, **SMALL)
    assert drim_dist.train(shop_data, run, epochs=1, device="cpu", **SMALL) == first


def test_a_loss_that_is_not_finite_stops_the_run(shop_data, tmp_path):
    wild = {"preset": "paper-books", "table_optimiser": "sgd", "table_learning_rate": 1e30}
    with pytest.raises(DrimError, match="stopped being finite"):
        drim_dist.train(shop_data, tmp_path, epochs=1, batch_size=256, **wild)
    assert not (tmp_path / "model").exists()


def test_a_log_with_nothing_to_learn_is_refused(tmp_path):
    data = prepared(tmp_path / "data", {1: [1], 2: [2]}, split="none")
    with pytest.raises(InputError, match="nothing to learn"):
        drim_dist.train(data, tmp_path / "run", epochs=1)
    assert not (tmp_path / "run").exists()


def test_a_warm_start_follows_ids_through_a_changed_catalogue(tmp_path):
    first = planted(300, num_tastes=1, length=10)
    old = prepared(tmp_path / "old", first)
    drim_dist.train(old, tmp_path / "before", epochs=8, popularity_tilt=0, **SMALL)
    # Item -1 sorts first and shifts every row. It is bought with the items of category 0.
    second = {user + 7: [-1] * (items[0] < 20) + items for user, items in first.items()}
    still = {"epochs": 1, "learning_rate": 1e-9, "table_learning_rate": 1e-9}
    data = prepared(tmp_path / "new", second)
    drim_dist.train(data, tmp_path / "after", warm_start=tmp_path / "before", **still)
    before, after = vectors(tmp_path / "before"), vectors(tmp_path / "after")
    assert (before * after[1:]).sum(1).min() > 0.9
    assert (after[1:] @ after[0]).argmax() < 20
    with pytest.raises(InputError, match="--set dimension=16"):
        drim_dist.train(data, tmp_path / "wide", warm_start=tmp_path / "before", dimension=32)


def test_refresh_ships_a_model_that_saw_everything_and_scores_stay_honest(
    shop_run, shop_data, tmp_path
):
    run = shutil.copytree(shop_run, tmp_path / "run")
    scores, dataset = drim_dist.evaluate(run, shop_data), Dataset(shop_data)
    result = drim_dist.refresh(run, shop_data)
    assert result["num_examples"] == len(dataset.item_rows) - dataset.num_users
    assert SavedModel.of_run(run).manifest.cutoff == dataset.times.max()
    assert drim_dist.evaluate(run, shop_data) == scores
    assert drim_dist.evaluate(run / "fresh", shop_data)["leakage"] == "certain"
    drim_dist.train(shop_data, tmp_path / "next", warm_start=run, epochs=1)
    assert drim_dist.evaluate(tmp_path / "next", shop_data)["leakage"] == "possible"


def test_the_command_prints_json_and_needs_no_ray_torchrec_or_faiss(shop_data, tmp_path):
    absent = "import sys; sys.modules.update(dict.fromkeys(['ray', 'torchrec', 'faiss']))"
    command = [sys.executable, "-c", f"{absent}; from drim_dist.cli import main; main()", "train"]
    flags = [shop_data, "--out", tmp_path, "--epochs", "1", "--set", "dimension=8", "--json"]
    done = subprocess.run([*command, *flags, "--interests", "2"], capture_output=True, check=True)
    assert json.loads(done.stdout).items() >= {"dimension": 8, "num_interests": 2}.items()
    refused = subprocess.run([*command, *flags, "--seed", "x"], capture_output=True, text=True)
    assert refused.returncode == 2
    assert refused.stderr.startswith("error: seed='x'")
