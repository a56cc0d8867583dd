import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import drim_dist
from drim_dist import InputError, Recommender
from drim_dist.cli.retrieval import show_scores
from drim_dist.data.dataset import Dataset
from drim_dist.evaluation.scoring import evaluate_users


def prepared(folder, histories, split="leave-one-out", start=0):
    events = [
        {"user_id": user, "item_id": item, "timestamp": start + time}
        for user, history in enumerate(histories)
        for time, item in enumerate(history)
    ]
    drim_dist.prepare(pa.Table.from_pylist(events), folder, min_count=1, split=split)
    return folder


@pytest.fixture(scope="module")
def popular_run(tmp_path_factory):
    """It ranks a, b, c, d."""
    folder = tmp_path_factory.mktemp("popular")
    data = prepared(folder / "data", ["abcd", "abc", "ab", "a"], split="none")
    drim_dist.train(data, folder / "run", model="popular", epochs=1)
    return folder / "run"


def test_a_worked_case_on_other_data(popular_run, tmp_path):
    data = prepared(tmp_path / "data", ["xyab", "xybc", "xyaz", "aaaa"], start=100)
    result = drim_dist.evaluate(popular_run, data, top_n="1,2")
    assert (result["users"], result["hit_rate@1"], result["hit_rate@2"]) == (4, 0.25, 0.5)
    assert result["ndcg@2"] == pytest.approx((1 + 1 / np.log2(3)) / 4)
    assert result["popularity"]["hit_rate@2"] == 0.5
    assert result["leakage"] == "none"
    kept = drim_dist.evaluate(popular_run, data, top_n=1, keep_seen=True)
    assert kept["hit_rate@1"] == kept["past_purchases"]["hit_rate@1"] == 0.25


def test_it_scores_the_lists_that_recommend_gives(shop_run, shop_data):
    scores = evaluate_users(shop_run, shop_data, top_n=[10, 20], interest_quota=2)
    dataset, shop = Dataset(shop_data), Recommender.load(shop_run)
    test, names = dataset.test, dataset.profiles.names.to_pylist()
    for at in range(0, 600, 25):
        history, targets = (
            dataset.item_ids.take(each.select([at]).flat()).to_pylist()
            for each in (test.histories, test.targets)
        )
        features = dataset.profiles.rows.select([test.user_rows[at]]).flat()
        profiles = {0: dict(names[row].split("=") for row in features)}
        table = shop.recommend({0: history}, 10, profiles=profiles, interest_quota=2)
        hits = set(table["item_id"].to_pylist()) & set(targets)
        assert scores.model["recall@10"][at] == len(hits) / len(set(targets))


def test_the_result_is_labelled_and_beats_popularity(shop_run, shop_data, capsys):
    result = drim_dist.evaluate(shop_run, shop_data)
    assert result["recall@50"] > result["popularity"]["recall@50"]
    assert (result["users"], result["leakage"], result["index"]["kind"]) == (600, "none", "exact")
    show_scores(result)
    assert "600 of 600 test users, exact search" in capsys.readouterr().out


def test_a_sample_is_fixed_and_stated(shop_run, shop_data):
    everyone = evaluate_users(shop_run, shop_data)
    sample = evaluate_users(shop_run, shop_data, max_users=101, shards=3)
    assert (sample.summary["users"], sample.summary["held_out_users"]) == (101, 600)
    assert np.array_equal(sample.model["ndcg@50"], everyone.model["ndcg@50"][sample.user_rows])


def test_validation_can_be_scored(shop_run, shop_data):
    result = drim_dist.evaluate(shop_run, shop_data, part="validation")
    assert result["users"] == len(Dataset(shop_data).validation.user_rows)
    assert (result["part"], result["leakage"]) == ("validation", "none")


def test_a_refreshed_run_keeps_the_measured_models_score(shop_run, shop_data, tmp_path):
    run = shutil.copytree(shop_run, tmp_path / "run")
    drim_dist.refresh(run, shop_data)
    assert (
        drim_dist.evaluate(run, shop_data)["ndcg@50"]
        == drim_dist.evaluate(shop_run, shop_data)["ndcg@50"]
    )
    fresh = drim_dist.evaluate(run / "fresh", shop_data)
    assert (fresh["leakage"], fresh["model"]["learnt_held_out"]) == ("certain", True)


def test_another_split_of_the_same_log_is_flagged(shop_run, shop_log, tmp_path, capsys):
    drim_dist.prepare(shop_log / "events.parquet", tmp_path / "data", min_count=1, split="users")
    assert drim_dist.evaluate(shop_run, tmp_path / "data")["leakage"] == "possible"
    assert "Scores may be too high" in capsys.readouterr().err


def test_later_events_are_not_flagged(shop_run, shop_log, tmp_path):
    events = pq.read_table(shop_log / "events.parquet")
    later = pc.add(events["timestamp"], pa.scalar(100 * 86_400, pa.duration("s")))
    drim_dist.prepare(events.set_column(2, "timestamp", later), tmp_path / "data")
    assert drim_dist.evaluate(shop_run, tmp_path / "data")["leakage"] == "none"


def test_mistakes_are_named(popular_run, shop_data):
    with pytest.raises(InputError, match="no test events"):
        drim_dist.evaluate(popular_run, popular_run.parent / "data")
    with pytest.raises(InputError, match="knows none"):
        drim_dist.evaluate(popular_run, shop_data)
    for top_n in ("10,x", 0, []):
        with pytest.raises(InputError, match="top_n"):
            drim_dist.evaluate(popular_run, shop_data, top_n=top_n)
