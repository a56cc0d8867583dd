import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drim_dist
from drim_dist.data.dataset import Dataset
from drim_dist.models.saved import SavedModel
from drim_dist.serving.gate import clearly_worse
from drim_dist.serving.options import GateRefused
from tests.serving.nights import SMALL, fingerprint, outcomes, verdict


@pytest.fixture(scope="module")
def events(shop_log):
    return pq.read_table(shop_log / "events.parquet")


def night(events, folder, split="time", **settings):
    drim_dist.prepare(events, folder / "data", min_count=1, split=split)
    drim_dist.train(folder / "data", folder / "run", **SMALL | settings)
    return folder / "run", folder / "data"


@pytest.fixture(scope="module")
def yesterday(events, tmp_path_factory):
    run, data = night(events[: len(events) * 95 // 100], tmp_path_factory.mktemp("yesterday"))
    drim_dist.refresh(run, data)
    return run, data


def refused(*arguments, **options):
    with pytest.raises(GateRefused) as refusal:
        drim_dist.publish(*arguments, **options)
    return refusal.value.result


def test_the_measured_model_is_scored_and_the_fresh_one_shipped(yesterday, tmp_path):
    result = drim_dist.publish(*yesterday, to=tmp_path)
    scores, figures = drim_dist.evaluate(*yesterday), verdict(result, "popularity")["figures"]
    assert figures["leakage"] == "none"
    assert figures["model"] == pytest.approx(scores["ndcg@50"])
    assert figures["rival"] == pytest.approx(scores["popularity"]["ndcg@50"])
    assert result["live"] == fingerprint(yesterday[0] / "fresh")
    assert result["live"] != scores["model"]["fingerprint"]
    assert verdict(result, "refresh")["figures"]["leakage"] == "certain"


def test_the_live_model_is_compared_only_on_events_after_its_cutoff(yesterday, events, tmp_path):
    shop = tmp_path / "shop"
    drim_dist.publish(*yesterday, to=shop)
    run, data = night(events, tmp_path, warm_start=shop, epochs=2)
    cutoff, dataset = SavedModel.of_run(shop).manifest.cutoff, Dataset(data)
    expected = sum(
        bool((dataset.times[start:end] > cutoff).any())
        for start, end in zip(dataset.test_starts, dataset.offsets[1:], strict=True)
    )
    result = drim_dist.publish(run, data, to=shop)
    assert set(outcomes(result).values()) == {"passed"}
    assert verdict(result, "live")["figures"]["users"] == expected
    assert 0 < expected < verdict(result, "popularity")["figures"]["users"]


def test_a_model_much_worse_than_the_live_one_is_refused(yesterday, events, tmp_path):
    shop = tmp_path / "shop"
    drim_dist.publish(*yesterday, to=shop)
    weak = night(events, tmp_path, model="popular")
    assert outcomes(refused(*weak, to=shop))["live"] == "failed"
    assert outcomes(refused(*weak, to=shop, max_drop=0.99))["live"] == "passed"


def test_with_no_later_event_the_gate_says_so_and_applies_the_other_tests(yesterday, tmp_path):
    run, data = yesterday
    drim_dist.publish(run, data, to=tmp_path)
    result = drim_dist.publish(run / "model", data, to=tmp_path)
    assert "later than the live model's cut-off" in verdict(result, "live")["detail"]
    assert list(outcomes(result).values()) == ["passed", "passed", "skipped", "passed"]


def test_a_log_that_has_collapsed_is_refused(published, events, tmp_path):
    half = night(events.filter(pc.field("user_id") <= 300), tmp_path, split="paper")
    size = verdict(refused(*half, to=published), "size")
    assert size["outcome"] == "failed"
    assert size["figures"]["events"] == pytest.approx(0.5, abs=0.05)


def test_a_refresh_that_went_wrong_is_not_shipped(shop_run, popular_run, shop_data, tmp_path):
    run = shutil.copytree(shop_run, tmp_path / "run")
    shutil.copytree(popular_run / "model", run / "fresh")
    found = outcomes(refused(run, shop_data, to=tmp_path / "shop"))
    assert (found["popularity"], found["refresh"]) == ("passed", "failed")


def test_vectors_that_are_not_finite_are_refused(shop_run, shop_data, tmp_path, monkeypatch):
    monkeypatch.setattr(SavedModel, "item_vectors", lambda *_: np.array([[0.5, np.nan]]))
    result = refused(shop_run, shop_data, to=tmp_path, force=True)
    assert "not finite" in verdict(result, "files")["detail"]


def test_with_nothing_held_out_the_score_is_labelled_as_seen(events, tmp_path):
    result = drim_dist.publish(*night(events, tmp_path, split="none"), to=tmp_path / "shop")
    assert result["status"] == "published"
    assert "trained on these events" in verdict(result, "popularity")["detail"]


def test_logs_without_times_are_not_compared_across_nights(published, events, tmp_path):
    undated = night(events.drop_columns("timestamp"), tmp_path, split="paper")
    result = drim_dist.publish(*undated, to=published)
    assert "share no clock" in verdict(result, "live")["detail"]
    assert outcomes(result)["size"] == "passed"


def test_a_shop_whose_users_rebuy_is_scored_with_seen_items_kept(tmp_path):
    random = np.random.default_rng(0)
    staples, users = random.integers(300, size=(300, 3)), np.tile(np.arange(300), 25)
    items = staples[users, random.integers(3, size=len(users))]
    log = pa.table({"user_id": users, "item_id": items, "timestamp": np.arange(len(users))})
    result = drim_dist.publish(*night(log, tmp_path), to=tmp_path / "shop")
    figures = verdict(result, "popularity")["figures"]
    assert figures["keep_seen"]
    assert figures["model"] > 2 * figures["rival"]


@pytest.mark.parametrize(
    ("losses", "wins", "ties", "worse"),
    [
        (3, 0, 0, False),
        (5, 0, 0, True),
        (60, 45, 0, False),
        (50, 0, 950, False),
        (150, 0, 850, True),
    ],
)
def test_a_loss_must_be_both_large_and_beyond_chance(losses, wins, ties, worse):
    ours, theirs = (np.repeat(each, [losses, wins, ties]) for each in ([0, 1, 1], [1, 0, 1]))
    assert clearly_worse(ours, theirs, max_drop=0.1) == worse


@given(st.lists(st.floats(0, 1), min_size=1), st.randoms())
def test_the_same_scores_for_other_users_are_never_worse(scores, random):
    shuffled = random.sample(scores, len(scores))
    assert not clearly_worse(np.array(shuffled), np.array(scores), max_drop=0)
