import asyncio
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

import drim_dist
from drim_dist import InputError, Recommender
from drim_dist.data.dataset import Dataset
from drim_dist.serving.answering import Answerer
from drim_dist.serving.live import LiveModel
from drim_dist.serving.messages import MAX_BATCH, MAX_BODY_BYTES, MAX_IDS, Answer, Question
from drim_dist.serving.options import ServeOptions
from tests.serving.nights import SMALL, fingerprint

COLUMNS = ["item_id", "score", "interest"]


@pytest.fixture
def client(serve, shop_run):
    return serve(shop_run)


def ask(client, history, **fields):
    return client.post("/recommend", json={"history": history, **fields}).raise_for_status().json()


def ids(answer):
    return [item["item_id"] for item in answer["items"]]


def test_the_server_python_and_the_export_give_the_same_list(serve, shop_log, shop_data, tmp_path):
    run, dataset = tmp_path / "run", Dataset(shop_data)
    drim_dist.train(shop_data, run, user_vectors=True, **SMALL | {"epochs": 1})
    drim_dist.export(run, shop_data, tmp_path / "out", top_n=20)
    exported, shop, client = pq.read_table(tmp_path / "out"), Recommender.load(run), serve(run)
    profiles = {
        row.pop("user_id"): row for row in pq.read_table(shop_log / "users.parquet").to_pylist()
    }
    questions, answers = [], []
    for user, rows in zip(
        dataset.user_ids[:25].to_pylist(), dataset.histories.tolist(), strict=False
    ):
        history = dataset.item_ids.take(rows).to_pylist()
        questions.append(
            {"history": history, "user_id": user, "profile": profiles[user], "top_n": 20}
        )
        answers.append(answer := ask(client, **questions[-1]))
        in_python = shop.recommend({user: history}, 20, profiles={user: profiles[user]})
        in_export = exported.filter(pc.field("user_id") == user).sort_by("rank")
        assert answer["items"] == in_python.select(COLUMNS).to_pylist()
        assert answer["items"] == in_export.select(COLUMNS).to_pylist()
    for left_out in ("user_id", "profile"):
        assert ask(client, **questions[0] | {left_out: None}) != answers[0]
    assert (
        client.post("/recommend/batch", json={"requests": questions}).json()["results"] == answers
    )


def test_one_more_click_changes_the_list(client, shop_run):
    before = ask(client, [1, 2, 3])
    click = next(item for item in range(4, 400) if item not in ids(before))
    assert ids(ask(client, [1, 2, 3, click])) != ids(before)
    assert before["model"] == {"name": "drim-div", "fingerprint": fingerprint(shop_run)}


def test_exclusions_refill_and_explanations_come_from_the_history(client):
    longer = ids(ask(client, [1, 2, 3], top_n=13))
    answer = ask(client, [1, 2, 3], exclude=longer[:3], explain=True)
    assert ids(answer) == longer[3:]
    assert all({1, 2, 3} >= set(item.because) != set() for item in Answer(**answer).items)


def test_a_history_with_no_known_item_gets_a_labelled_fallback(client, popular_run):
    popular = Recommender.load(popular_run).recommend({"u": []})["item_id"].to_pylist()
    for history in ([], ["unheard of"]):
        answer = ask(client, history)
        assert (answer["fallback"], ids(answer)) == (True, popular)
    assert not ask(client, ["unheard of", 1])["fallback"]


def test_flags_are_the_defaults_of_requests(serve, shop_run):
    client = serve(shop_run, top_n=400, keep_seen=True)
    assert 1 in ids(ask(client, [1]))
    assert len(ids(ask(client, [1], keep_seen=False))) == len(ids(ask(client, [1]))) - 1


@pytest.mark.parametrize(
    "awkward", [[0, -1, 2**53, 2**53 + 1, 2**63 - 1], ["007", "7", "日本語", 'é"\\', "🛒"]]
)
def test_ids_survive_json(serve, tmp_path, awkward):
    log = pa.table({"user_id": np.repeat(range(5), 5), "item_id": awkward * 5})
    drim_dist.prepare(log, tmp_path / "data", min_count=1)
    drim_dist.train(tmp_path / "data", tmp_path / "run", model="popular")
    client = serve(tmp_path / "run")
    for item in awkward:
        for spelling in (item, str(item)):
            assert set(ids(ask(client, [spelling]))) == set(awkward) - {item}


def test_requests_that_arrive_together_share_a_search_but_not_a_mistake(shop_run, monkeypatch):
    answerer, sizes, answer = Answerer(LiveModel(shop_run, ServeOptions())), [], Recommender.answer
    questions = [Question(history=[n], top_n=5 + n % 2) for n in range(1, 7)]
    alone = [answerer.many([each])[0] for each in questions]

    def counted(self, requests, options):
        sizes.append(len(requests))
        return answer(self, requests, options)

    async def together():
        mistaken = Question.model_construct(history=[1], top_n=0)
        return await asyncio.gather(
            *map(answerer.one, [mistaken, *questions]), return_exceptions=True
        )

    monkeypatch.setattr(Recommender, "answer", counted)
    mistake, *answers = asyncio.run(together())
    assert isinstance(mistake, InputError)
    assert (answers, sizes) == (alone, [3, 3])


MALFORMED = [
    b"",
    b"[]",
    b"{}",
    b'{"history": [1',
    b"\xff\xfe{}",
    b'{"history": "1,2"}',
    b'{"history": [null]}',
    b'{"history": [true]}',
    b'{"history": [NaN]}',
    b'{"history": [1e999]}',
    b'{"history": [18446744073709551616]}',
    b'{"history": [%s]}' % (b"9" * 500_000),
    b'{"history": ["\\ud800"]}',
    b'{"history": [], "\\udc00": 1}',
    b'{"history": %s}' % (b"[" * 500_000),
    b'{"history": [%s1]}' % (b"1," * MAX_IDS),
    b'{"history": [], "exclude": [%s1]}' % (b"1," * MAX_IDS),
    b'{"history": [], "profile": {"a": {"b": 1}}}',
    b'{"history": [], "profile": {"a": -Infinity}}',
    b'{"history": [], "top_n": 0}',
    b'{"history": [], "top_n": 1001}',
    b'{"history": [], "top_n": true}',
    b'{"history": [], "diversity": NaN}',
    b'{"history": [], "diversity": 1e308}',
    b'{"history": [], "%s": 5}' % (b"n" * 500_000),
]


def test_malformed_requests_get_a_short_422(client):
    for body in MALFORMED:
        for path, content in {"": body, "/batch": b'{"requests": [%s, 1]}' % body}.items():
            reply = client.post(f"/recommend{path}", content=content)
            assert reply.status_code == 422, body[:60]
            assert len(reply.json()["detail"]) < 250
    detail = client.post("/recommend", json={"history": [1, {}]}).json()["detail"]
    assert detail == "history.1: An id must be text or a 64-bit number."


def test_limits_are_exact(client):
    assert len(ask(client, [1] * MAX_IDS, top_n=1000, interest_quota=1000)["items"]) == 399
    for size, status in [(MAX_BODY_BYTES, 200), (MAX_BODY_BYTES + 1, 413)]:
        body = b'{"history": [1]}'.ljust(size)
        for content in (body, iter([body[:9], body[9:]])):
            assert client.post("/recommend", content=content).status_code == status
    for count, top_n, status in [
        (0, 1, 200),
        (MAX_BATCH, 1, 200),
        (MAX_BATCH + 1, 1, 422),
        (101, 1000, 422),
    ]:
        batch = {"requests": [{"history": [1], "top_n": top_n}] * count}
        assert client.post("/recommend/batch", json=batch).status_code == status


def test_no_json_gives_a_500(client):
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
    anything = st.recursive(
        scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
    )
    some_ids = st.lists(st.integers(-1, 9) | st.text())
    plausible = {
        "user_id": scalars,
        "profile": st.dictionaries(st.text(), scalars | st.lists(scalars)),
        "exclude": some_ids,
        "top_n": st.integers(1, 1000),
        "diversity": st.floats(0, 1e6),
        "interest_quota": st.integers(0, 1000),
        "explain": st.booleans(),
        "keep_seen": st.booleans(),
    }
    statuses = set()

    @settings(max_examples=150)
    @given(
        st.fixed_dictionaries({"history": some_ids}, optional=plausible),
        st.dictionaries(st.sampled_from(list(Question.model_fields)), anything, max_size=1),
    )
    def send(question, spoilt):
        reply = client.post("/recommend", content=json.dumps(question | spoilt))
        statuses.add(reply.status_code)
        if reply.status_code != 422:
            Answer.model_validate_json(reply.content)

    send()
    assert statuses == {200, 422}


def test_metrics_count_requests_and_fallbacks(client, shop_run):
    for history in ([1], [2], [], None):
        client.post("/recommend", json={"history": history})
    client.get("/no/such/page")
    found = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    expected = {
        ("drim_request_seconds_count", "/recommend", "200"): 3,
        ("drim_request_seconds_count", "/recommend", "422"): 1,
        ("drim_request_seconds_count", "other", "404"): 1,
        ("drim_lists_total", "personal"): 2,
        ("drim_lists_total", "fallback"): 1,
        ("drim_model_info", fingerprint(shop_run), "drim-div"): 1,
    }
    assert expected.items() <= found.items()


def test_openapi_describes_both_bodies(client):
    document = client.get("/openapi.json").json()
    for path, field in {"/recommend": "history", "/recommend/batch": "requests"}.items():
        body = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        name = body["schema"]["$ref"].rpartition("/")[2]
        assert document["components"]["schemas"][name]["required"] == [field]
