import gzip
import json

import pyarrow.parquet as pq
import pytest

from data_tools.amazon import amazon
from data_tools.comirec import comirec
from data_tools.movielens import movielens
from data_tools.recbole import recbole
from data_tools.sequences import sequences
from data_tools.taobao import taobao
from drim_dist import InputError, prepare
from drim_dist.data.dataset import Dataset

SECONDS = 1_400_000_000


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, *lines, encoding="utf-8"):
        texts = [each if isinstance(each, str) else json.dumps(each) for each in lines]
        content = "\n".join(texts).encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return name

    return write


def outcome(written, **settings):
    """The item ids in order, and the names of all features, after `prepare`."""
    sides = {name: f"log/{name}.parquet" for name in written if name != "events"}
    prepare("log/events.parquet", "data", min_count=1, **sides, **settings)
    data = Dataset("data")
    names = data.attributes.names.to_pylist() + data.profiles.names.to_pylist()
    return data.item_ids.take(data.item_rows).to_pylist(), set(names)


@pytest.mark.parametrize(
    ("year", "product"),
    [
        (
            2014,
            "{'asin': '007', 'title': \"It's\", 'categories': [['Books', 'Spy']], 'brand': 'Pan'}",
        ),
        (2018, {"asin": "007", "category": ["Books", "Spy"], "brand": "Pan", "price": None}),
        (2023, {"parent_asin": "007", "categories": ["Books", "Spy"], "store": "Pan"}),
    ],
)
def test_amazon(write, year, product):
    def review(item, time):
        if year == 2023:
            ids = {"user_id": "A", "asin": "x", "parent_asin": item}
            return ids | {"timestamp": time * 1000, "rating": 5.0}
        return {"reviewerID": "A", "asin": item, "unixReviewTime": time, "overall": 5.0}

    reviews = write("reviews.json.gz", review("123", SECONDS + 1), review("007", SECONDS))
    names = {"category=Spy", "categories=Books", "categories=Spy", "brand=Pan"}
    assert outcome(amazon(reviews, "log", write("meta.json.gz", product))) == (
        ["007", "123"],
        names,
    )


def test_amazon_metadata_is_never_run_as_code(write):
    reviews = write("r.json", {"reviewerID": "A", "asin": "1", "unixReviewTime": 1, "overall": 5})
    with pytest.raises(InputError, match=r"meta\.json, line 2"):
        amazon(reviews, "log", write("meta.json", "{'asin': '1'}", "{'asin': print(1)}"))


def test_taobao(write):
    file = write("u.csv", f"1,5,9,buy,{SECONDS + 2}", f"1,5,9,pv,{SECONDS}", f"1,6,8,buy,{SECONDS}")
    assert outcome(taobao(file, "log"), where="behavior = 'buy'") == (
        [6, 5],
        {"category=8", "category=9"},
    )


def test_movielens(write):
    write("ratings.dat", f"1::2::5::{SECONDS + 1}", f"1::1::3::{SECONDS}")
    write(
        "movies.dat",
        "1::Misérables, Les (1995)::Drama|War",
        '2::"Cats" (1998)::War',
        encoding="latin-1",
    )
    write("users.dat", "1::F::25::10::48067")
    names = {"genres=Drama", "genres=War", "gender=F", "age=25", "occupation=10"}
    assert outcome(movielens(".", "log")) == ([1, 2], names)
    titles = pq.read_table("log/items.parquet")["title"].to_pylist()
    assert titles == ["Misérables, Les (1995)", '"Cats" (1998)']


def test_comirec(write):
    files = [write("book_train.txt", "0,7,10", "0,8,9"), write("book_test.txt", "1,7,0")]
    written = comirec(files, "log", write("book_item_cate.txt", "7,3", "8,3"))
    assert outcome(written) == ([8, 7, 7], {"category=3"})


def test_recbole(write):
    write("ml.inter", "user_id:token\titem_id:token\ttimestamp:float", "1\t02\t10", "1\t2\t9")
    write("ml.item", "item_id:token\tclass:token_seq\tvector:float_seq", "2\tWar Drama\t0.1 0.2")
    assert outcome(recbole("ml.inter", "log")) == (["2", "02"], {"class=War", "class=Drama"})


def test_sequences(write):
    file = write("sequences.txt", "\ufeffa 3 1  2\r", "", "b\t1")
    assert outcome(sequences(file, "log")) == (["3", "1", "2", "1"], set())
    with pytest.raises(InputError, match="already exists"):
        sequences(file, "log")
    with pytest.raises(InputError, match=r"line 1.*no item"):
        sequences(write("commas.txt", "a,3,1"), "other")
