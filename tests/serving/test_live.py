import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import drim_dist
from drim_dist import InputError, Recommender
from drim_dist.serving import live as live_module
from drim_dist.serving.live import LiveModel
from drim_dist.serving.options import GateRefused, ServeOptions
from tests.serving.nights import damage, eventually, fingerprint

HISTORY = [1, 2, 3, 4, 5]


def listed(recommender):
    return recommender.recommend({"u": HISTORY})["item_id"].to_pylist()


def in_service(live):
    return live.recommender.model.manifest.fingerprint


def test_a_replaced_model_is_freed_though_the_server_has_frozen_it(published, other_run, shop_data):
    live = LiveModel(published, ServeOptions())
    first = weakref.ref(live.recommender.model), weakref.ref(live.recommender.index)
    gc.freeze()
    try:
        drim_dist.publish(other_run, shop_data, to=published, force=True)
        live.refresh()
        assert [each() for each in first] == [None, None]
    finally:
        gc.unfreeze()


def test_publishing_and_rolling_back_under_load_fail_no_request_and_mix_no_models(
    serve, published, shop_run, other_run, popular_run, shop_data, tmp_path
):
    expected = {fingerprint(run): listed(Recommender.load(run)) for run in (shop_run, other_run)}
    assert len({tuple(each) for each in expected.values()}) == 2
    client, done, latest = serve(published), threading.Event(), {}
    damaged = shutil.copytree(other_run, tmp_path / "damaged")
    damage(damaged / "model")

    def keep_asking(number):
        question = {"history": HISTORY}
        while not done.wait(0.002):
            if number:
                answers = [client.post("/recommend", json=question).raise_for_status().json()]
            else:
                reply = client.post("/recommend/batch", json={"requests": [question] * 20})
                answers = reply.raise_for_status().json()["results"]
            (latest[number],) = {each["model"]["fingerprint"] for each in answers}
            for answer in answers:
                assert [item["item_id"] for item in answer["items"]] == expected[latest[number]]

    def all_get(run):
        wanted = dict.fromkeys(range(4), fingerprint(run))
        eventually(lambda: latest == wanted or any(each.done() for each in clients))

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(keep_asking, number) for number in range(4)]
        try:
            for bad in (damaged, popular_run):
                with pytest.raises(GateRefused):
                    drim_dist.publish(bad, shop_data, to=published)
                all_get(shop_run)
                drim_dist.publish(other_run, shop_data, to=published)
                all_get(other_run)
                drim_dist.rollback(published)
                all_get(shop_run)
        finally:
            done.set()
    assert [each.exception() for each in clients] == [None] * 4


def test_a_version_damaged_after_publishing_is_not_served_until_it_is_mended(
    published, shop_run, other_run, shop_data, monkeypatch
):
    monkeypatch.setattr(live_module, "RETRY_SECONDS", 0)
    running = LiveModel(published, ServeOptions())
    drim_dist.publish(other_run, shop_data, to=published)
    damage(published / "versions" / fingerprint(other_run))
    running.refresh()
    restarted = LiveModel(published, ServeOptions())
    for live in (running, restarted):
        assert (in_service(live), live.stale) == (fingerprint(shop_run), {"model"})
    drim_dist.publish(other_run, shop_data, to=published)
    for live in (running, restarted):
        live.refresh()
        assert (in_service(live), live.stale) == (fingerprint(other_run), set())


def test_a_server_outlives_its_folder(serve, published):
    client = serve(published)
    question = {"history": HISTORY, "explain": True, "diversity": 0.1, "user_id": 1}
    expected = Recommender.load(published).recommend({1: HISTORY}, diversity=0.1)
    shutil.rmtree(published)
    eventually(lambda: client.get("/health").raise_for_status().json()["stale"] == ["model"])
    items = client.post("/recommend", json=question).json()["items"]
    assert [item["item_id"] for item in items] == expected["item_id"].to_pylist()
    assert 'drim_stale{part="model"} 1.0' in client.get("/metrics").text


def test_a_run_is_followed_when_it_is_refreshed(shop_run, shop_data, tmp_path):
    run = shutil.copytree(shop_run, tmp_path / "run")
    live = LiveModel(run, ServeOptions())
    before = live.recommender
    live.refresh()
    assert live.recommender is before
    drim_dist.refresh(run, shop_data)
    live.refresh()
    assert in_service(live) == fingerprint(run / "fresh")


def test_a_block_list_reloads_and_holds_across_models(published, other_run, shop_data, tmp_path):
    (block := tmp_path / "sold-out.txt").write_text("")
    live = LiveModel(published, ServeOptions(block=str(block)))
    first = listed(live.recommender)
    sold_out = [first[0], listed(Recommender.load(other_run))[0]]
    block.write_text("\n".join(map(str, sold_out)))
    live.refresh()
    assert listed(live.recommender) == listed(Recommender.load(published, block=sold_out)) != first
    drim_dist.publish(other_run, shop_data, to=published)
    live.refresh()
    assert listed(live.recommender) == listed(Recommender.load(other_run, block=sold_out))


def test_a_list_that_cannot_be_read_leaves_the_last_one_in_force(shop_run, tmp_path):
    (allow := tmp_path / "in-stock.txt").write_text("10\n11\n")
    live = LiveModel(shop_run, ServeOptions(allow=str(allow)))
    allow.unlink()
    live.refresh()
    assert (set(listed(live.recommender)), live.stale) == ({10, 11}, {"lists"})
    allow.write_text("12\n")
    live.refresh()
    assert (listed(live.recommender), live.stale) == ([12], set())


def test_a_server_does_not_start_without_an_intact_model(published, shop_run, tmp_path):
    with pytest.raises(InputError, match="no trained model"):
        LiveModel(tmp_path / "nothing", ServeOptions())
    damage(published / "versions" / fingerprint(shop_run))
    with pytest.raises(InputError, match="damaged"):
        LiveModel(published, ServeOptions())
