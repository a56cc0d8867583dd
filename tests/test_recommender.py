import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import drim_dist
from drim_dist import InputError, Recommender
from drim_dist.data.dataset import Dataset
from drim_dist.ragged import Ragged
from drim_dist.recommender import Request
from drim_dist.retrieval.options import RecommendOptions


@pytest.fixture(scope="module")
def shop(shop_run):
    return Recommender.load(shop_run)


@pytest.fixture(scope="module")
def histories(shop_data):
    dataset = Dataset(shop_data)
    rows = dataset.histories.select(slice(40)).tolist()
    return {f"u{user}": dataset.item_ids.take(each).to_pylist() for user, each in enumerate(rows)}


def items(recommender, history, top_n=10, **options):
    return recommender.recommend({"u": history}, top_n, **options)["item_id"].to_pylist()


def test_the_list_is_the_best_unseen_items_under_the_models_own_score(shop, histories):
    model, history = shop.model, histories["u0"]
    ids = model.item_ids.to_pylist()
    rows = [ids.index(each) for each in history]
    vectors, active = model.interests(Ragged.from_lists([rows]), Ragged.empty(1), np.array([-1]))
    scores = vectors[active] @ model.item_vectors().T
    best = [row for row in np.argsort(-scores.max(0)) if row not in rows][:10]
    assert shop.recommend({"u0": history}).to_pydict() == {
        "user_id": ["u0"] * 10,
        "item_id": [ids[row] for row in best],
        "rank": list(range(1, 11)),
        "score": pytest.approx(scores.max(0)[best], abs=1e-5),
        "interest": scores.argmax(0)[best].tolist(),
    }


def test_alone_in_a_batch_and_on_many_threads_agree(shop, histories):
    def alone(history):
        return [each["item_id"] for each in shop.answer([Request(history)], RecommendOptions())[0]]

    with ThreadPoolExecutor(4) as pool:
        answers = [item for found in pool.map(alone, histories.values()) for item in found]
    assert answers == shop.recommend(histories)["item_id"].to_pylist()


def test_a_click_or_a_profile_changes_the_answer(shop, histories):
    history = histories["u0"]
    before = shop.recommend({"u": history}, keep_seen=True)
    assert shop.recommend({"u": history + histories["u1"][:1]}, keep_seen=True) != before
    for segment, changes in (("segment-1", True), ("unheard of", False)):
        after = shop.recommend({"u": history}, keep_seen=True, profiles={"u": {"segment": segment}})
        assert (after != before) == changes


def test_ids_match_as_text_and_unknown_ones_are_passed_over(shop, histories):
    history = histories["u1"]
    assert items(shop, ["new", *map(str, history), None]) == items(shop, history)


def test_a_user_with_no_known_item_gets_labelled_popular_items(shop):
    by_count = shop.model.item_ids.take(
        np.argsort(-shop.model.item_counts, kind="stable")
    ).to_pylist()
    table = shop.restricted(block=by_count[:1]).recommend(
        {1: [], 2: ["new"]}, 3, exclude={2: by_count[2:3]}
    )
    assert table["item_id"].to_pylist() == [by_count[rank] for rank in (1, 2, 3, 1, 3, 4)]
    assert set(table["interest"].to_pylist()) == {-1}


def test_lists_are_refilled_after_blocks_and_exclusions(shop, histories):
    history = histories["u2"]
    full = items(shop, history, 30)
    assert items(shop.restricted(block=full[:5]), history, exclude={"u": full[5:8]}) == full[8:18]
    assert items(shop.restricted(allow=full[20:], block=full[29:]), history) == full[20:29]
    assert items(shop, history, 30) == full


def test_seen_items_stay_out_however_old_they_are(shop):
    ids = shop.model.item_ids.to_pylist()
    assert sorted(items(shop, ids[3:], 1000)) == sorted(ids[:3])
    assert sorted(items(shop, ids[3:], 1000, keep_seen=True)) == sorted(ids)


@pytest.mark.parametrize(
    "text", ["1\n2\n", "\ufeffitem_id\r\n1\r\n\r\n2.0", "a,item_id\nx,1\ny,2", None]
)
def test_an_allow_list_comes_from_a_file(shop, tmp_path, text):
    file = tmp_path / ("ids.csv" if text else "ids.parquet")
    if text:
        file.write_text(text, encoding="utf-8")
    else:
        pq.write_table(pa.table({"stock": [5, 5], "item_id": ["1", "2"]}), file)
    assert sorted(items(shop.restricted(allow=file), [3])) == [1, 2]


def test_an_empty_block_file_blocks_nothing(shop, tmp_path):
    (tmp_path / "none.txt").touch()
    assert shop.restricted(block=tmp_path / "none.txt").allowed.all()


def test_explanations_are_the_heaviest_history_items_of_the_interest(shop, histories):
    history = [*histories["u3"], histories["u3"][-2]]
    weights = shop.model.contributions(shop.vocabulary.match([Request(history)]).histories)[0]
    table = shop.recommend({"stranger": [], "u": history}, 20, explain=True, interest_quota=2)
    assert table["because"][:20].to_pylist() == [[]] * 20
    for row in table[20:].to_pylist():
        totals = Counter()
        for item, weight in zip(history[::-1], weights[row["interest"]].tolist(), strict=False):
            totals[item] += weight
        assert row["because"] == [item for item, _ in totals.most_common(3)]


def test_diversity_brings_in_more_categories(shop, histories):
    def num_categories(**options):
        rows = shop.vocabulary.items.rows(shop.recommend(histories, 30, **options)["item_id"])
        return sum(len(set(each)) for each in shop.model.item_categories[rows].reshape(-1, 30))

    assert num_categories(diversity=1) > num_categories()


def test_no_users_give_an_empty_table(shop):
    shop.warm_up()
    assert shop.recommend({}).num_rows == 0
    assert shop.answer([], RecommendOptions(explain=True)) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda shop: shop.recommend({"u": "17"}), "not a list of item ids"),
        (lambda shop: shop.recommend([[1]]), "dict from user id"),
        (lambda shop: shop.recommend({"u": [1]}, 0), "top_n=0"),
        (lambda shop: shop.recommend({"u": [1]}, profiles={"segment": "a"}), "no history"),
        (lambda shop: shop.recommend({"u": [1]}, profiles={"u": "a"}), "not a profile"),
        (lambda shop: shop.restricted(allow=["new"]), "leave none"),
        (lambda shop: shop.restricted(block="no-such-file.txt"), "cannot be read"),
    ],
)
def test_mistakes_are_named(shop, call, message):
    with pytest.raises(InputError, match=message):
        call(shop)


def test_the_command_gives_the_same_list_in_another_process(shop, shop_run, histories):
    history = ",".join(map(str, [*histories["u0"], "new"]))
    command = [sys.executable, "-m", "drim_dist", "recommend", shop_run, "--history", history]
    flags = ["--profile", "segment=segment-1", "--top-n", "5", "--json"]
    result = json.loads(subprocess.check_output([*command, *flags]))
    request = Request(histories["u0"], profile={"segment": "segment-1"})
    assert result["items"] == shop.answer([request], RecommendOptions(top_n=5))[0]
    assert result["unknown_items"] == ["new"]


def test_diversity_without_categories_is_refused(shop_log, tmp_path):
    drim_dist.prepare(shop_log / "events.parquet", tmp_path / "data")
    drim_dist.train(tmp_path / "data", tmp_path / "run", model="popular")
    with pytest.raises(InputError, match="--items"):
        Recommender.load(tmp_path / "run").recommend({"u": [1]}, diversity=0.1)
