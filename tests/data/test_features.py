import pyarrow as pa
import pytest

from drim_dist.data import features
from drim_dist.data.ids import feature_name
from drim_dist.errors import InputError

LOG = pa.table({"user_id": [1, 1, 2, 2, 2], "item_id": [10, 20, 10, 20, 30]})


def described(ids, found):
    names = found.names.to_pylist()
    lists = [[names[row] for row in rows] for rows in found.rows.tolist()]
    return dict(zip(ids.to_pylist(), lists, strict=True))


def attributes(result):
    return described(result.dataset.item_ids, result.dataset.attributes)


def categories(result):
    names = [*result.dataset.attributes.names.to_pylist(), None]
    return [names[row] for row in result.dataset.item_categories]


def test_single_values_lists_and_bars(prepared):
    items = pa.table(
        {
            "id": ["20", "10"],
            "brand": ["x", None],
            "tags": [[[2, 1], [2]], None],
            "genres": ["b| a", ""],
        }
    )
    result = prepared(LOG, items=items)
    assert attributes(result) == {
        10: [],
        20: ["brand=x", "tags=2", "tags=1", "genres=b", "genres=a"],
        30: [],
    }
    assert categories(result) == [None, "genres=b", None]
    chosen = prepared(LOG, items=items, attribute_columns=["tags"], category_column="Brand")
    assert attributes(chosen)[20] == ["tags=2", "tags=1", "brand=x"]
    assert categories(chosen)[1] == "brand=x"


def test_items_without_events_join_but_rare_items_do_not_return(prepared, saved):
    items = saved("sku,category\n5,a\n10,a\n30,b\n007,b\n")
    result = prepared(LOG, items=items, min_count=2)
    assert attributes(result) == {5: ["category=a"], 10: ["category=a"], 20: []}
    assert result.histories == {1: [10, 20], 2: [10, 20]}
    counts = [result.account[f"items{key}"] for key in ("", "_without_events", "_of_another_type")]
    assert counts == [2, 1, 1]


def test_titles_prices_and_dates_are_left_out(prepared):
    numbers = range(100)
    items = {
        "item_id": numbers,
        "heading": [f"Book {n}" for n in numbers],
        "price": [n % 40 + 0.99 for n in numbers],
        "blurb": [f"{n % 20} " + "word " * 20 for n in numbers],
        "added": ["2024-01-01"] * 100,
        "shelf": [n % 3 for n in numbers],
    }
    report = prepared(LOG, items=pa.table(items)).account["attributes"]
    assert (report["columns"], report["values"]) == (["shelf"], 3)
    assert list(report["skipped"]) == ["heading", "price", "blurb", "added"]


def test_the_vocabulary_and_each_cell_are_capped(prepared, monkeypatch):
    monkeypatch.setattr(features, "MAX_VALUES_PER_COLUMN", 3)
    monkeypatch.setattr(features, "MAX_VALUES_PER_CELL", 2)
    items = pa.table({"item_id": [10, 20], "t": ["z|a|b|c", "c|b|a"]})
    assert attributes(prepared(LOG, items=items)) == {
        10: ["t=a", "t=b"],
        20: ["t=c", "t=b"],
        30: [],
    }


def test_partial_profiles_are_spelt_as_requests_spell_them(prepared):
    users = pa.table({"user_id": [2.0, 2.0, 9.0], "age": [30.0, None, 1.0], "vip": [True] * 3})
    dataset = prepared(LOG, users=users).dataset
    expected = {1: [], 2: [feature_name("age", 30), feature_name("vip", True)]}
    assert described(dataset.user_ids, dataset.profiles) == expected


def test_a_table_with_no_header_is_keyed_by_its_first_column(prepared, saved):
    assert attributes(prepared(LOG, items=saved("10,7\n20,8\n")))[10] == ["column2=7"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"item_id": [1], "kind": ["a"]}, r"occurs in the log: it has \[1\]"),
        ({"code": [10], "kind": ["a"]}, "--items-key"),
        ({"item_id": [10], "title": ["Emma"]}, "no categorical column.*--attribute-columns"),
    ],
)
def test_tables_that_cannot_help_are_refused(prepared, columns, message):
    with pytest.raises(InputError, match=message):
        prepared(LOG, items=pa.table(columns))
