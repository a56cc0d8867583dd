import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.data.ids import IdIndex, feature_name
from drim_dist.errors import InputError


@pytest.mark.parametrize(
    ("known", "wanted", "rows"),
    [
        ([0, -1, 2**53 + 1], ["0", "-1", str(2**53 + 1), str(2**53), "00"], [0, 1, 2, -1, -1]),
        (["007", "7", "é"], [7, 8, None], [1, -1, -1]),
        (["007", "7", "é"], ["é", "007", "07", "7.0"], [2, 0, -1, 1]),
        ([17850.0, 1e15, 0.5], ["17850", "1000000000000000", "0.5"], [0, 1, 2]),
        ([17850], [17850.0, 17850.5], [0, -1]),
        (["1.0", "1", "2.0"], ["1", "1.0", "2"], [1, 0, 2]),
        ([], ["a"], [-1]),
    ],
)
def test_numbers_match_their_text(known, wanted, rows):
    index = IdIndex(pa.array(known, None if known else pa.int64()))
    for form in (wanted, pa.array(wanted), pa.chunked_array([wanted])):
        assert index.rows(form).tolist() == rows
        assert index.rows(form).dtype == np.int32


@given(st.sets(st.integers(-9, 9)), st.lists(st.integers(-12, 12)), st.booleans())
def test_rows_equal_a_search_of_the_list(known, wanted, as_text):
    known = sorted(known)
    array = pa.array(wanted, pa.int32()).cast(pa.string() if as_text else pa.int64())
    expected = [known.index(each) if each in known else -1 for each in wanted]
    assert IdIndex(pa.array(known, pa.int64())).rows(array).tolist() == expected


def test_feature_names_ignore_the_type_of_a_value():
    assert {feature_name("age", each) for each in (30, 30.0, " 30")} == {"age=30"}


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([-1, 0, 2**53 + 1]),
        pa.array([1, 2, 3], pa.int32()),
        pa.array([1, 2, 2**64 - 1], pa.uint64()),
        pa.array(["007", "7", "日本"]),
        pa.array(["1", "2", "NA"]),
        pa.array([1.0, 2.0, 17850.0]),
    ],
)
def test_typed_ids_come_back_as_they_came_in(prepared, ids):
    dataset = prepared(pa.table({"user_id": ids, "item_id": ids[::-1]})).dataset
    assert dataset.user_ids.equals(ids)
    assert dataset.item_ids.equals(ids)


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["17850.0", "17850", " 3 ", "NA"], [3, 17850]),
        (["-1", "0", str(2**53 + 1)], [-1, 0, 2**53 + 1]),
        (["1", str(2**64 - 1)], [1, 2**64 - 1]),
        (["1", str(2**64)], ["1", str(2**64)]),
        (["007", "7"], ["007", "7"]),
        (["1.10", "1.1", "1e5"], ["1.1", "1.10", "1e5"]),
        (["NA", "ZA", "NULL"], ["NA", "ZA"]),
    ],
)
def test_ids_in_text_files_are_numbers_only_if_nothing_is_lost(prepared, saved, cells, ids):
    file = saved("user,item\n" + "".join(f"{cell},x\n" for cell in cells))
    assert prepared(file).dataset.user_ids.to_pylist() == ids


def test_rounded_ids_are_refused(prepared, saved):
    with pytest.raises(InputError, match=r"line 3, column 'item': the id 9.78014E\+12"):
        prepared(saved("user,item\n1,5\n1,9.78014E+12\n"))
    with pytest.raises(InputError, match=r"row 2, column 'user'.*rounded"):
        prepared(pa.table({"user": [1.0, 2.0**60], "item": [1, 2]}))
