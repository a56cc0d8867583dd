"""One log in every format, and as every spreadsheet saves it, gives one dataset."""

import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drim_dist.errors import InputError

CSV = "user_id,item_id,ts,note\n1,é,30,a\n2,007,10,b\n1,007,20,c\n2,7,40,d\n"
TABLE = pa.table(
    {"user_id": [1, 2, 1, 2], "item_id": ["é", "007", "007", "7"], "ts": [30, 10, 20, 40]}
)
HISTORIES = {1: ["007", "é"], 2: ["007", "7"]}
JSON_LINES = "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist())
BODY = CSV.partition("\n")[2]

SPELLINGS = {
    "plain": CSV,
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons": CSV.replace(",", ";").replace(";a", ";1,5"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "double colons": CSV.replace(",", "::").replace("::a", '::"a" b'),
    "spaces": CSV.replace(",", " "),
    "title": "Sales by user\n\n" + CSV,
    "padded title": "Sales,,,\nExported,2024-01-01,,\n,,,\n" + CSV,
    "title of two lines": '"Sales\nin May",,,\n' + CSV,
    "separator line": "sep=;\n" + CSV.replace(",", ";"),
    "blank rows": CSV.replace("b\n", "b\n\n,,,\n") + ",,,\n",
    "padded capitals": " USER ID , Item-Id ,TS,\n" + BODY.replace(",", " , "),
    "typed header": "user_id:token,item_id:token,timestamp:float,note:token\n" + BODY,
    "quotes": CSV.replace(",a", ',"x, ""y""\nz"').replace("007", '"007"'),
    "totals": CSV + "Total,,,4\n",
    "joined files": CSV.replace("b\n", "b\nuser_id,item_id,ts,note\n"),
    "gzip": gzip.compress(CSV.encode()),
    "zstd": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "JSON lines": JSON_LINES,
    "gzipped JSON lines": gzip.compress(JSON_LINES.encode()),
    "JSON array": json.dumps(TABLE.to_pylist(), indent=1),
}


@pytest.fixture(scope="module")
def fingerprint(prepared):
    return prepared(TABLE).account["fingerprint"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_dataset(prepared, saved, fingerprint, spelling):
    result = prepared(saved(SPELLINGS[spelling], "log.txt"))
    assert result.histories == HISTORIES
    assert result.account["fingerprint"] == fingerprint


def test_frames_and_arrow_files(prepared, tmp_path):
    with pa.ipc.new_file(tmp_path / "log.arrow", TABLE.schema) as file:
        file.write(TABLE)
    categorical = TABLE.to_pandas().astype({"item_id": "category"})
    for events in (categorical, TABLE.to_reader(), [TABLE[:1], TABLE[1:]], tmp_path / "log.arrow"):
        assert prepared(events).histories == HISTORIES
    with pytest.raises(InputError, match="one type in each column"):
        prepared(pd.DataFrame({"user": [1, "a"], "item": [1, 2]}))


def test_polars_frames(prepared):
    polars = pytest.importorskip("polars")
    assert prepared(polars.from_arrow(TABLE)).histories == HISTORIES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_asked_for(prepared, saved, encoding):
    file = saved(CSV.encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        prepared(file)
    assert prepared(file, encoding=encoding).histories == HISTORIES


def test_files_with_no_header(prepared, saved):
    file = saved(BODY.replace(",a", ',"two\nlines"'))
    assert prepared(file, user_column=1, item_column=2, time_column=3).histories == HISTORIES
    assert prepared(file, column_names="user,item,time,note").histories == HISTORIES
    with pytest.raises(InputError, match=r"no header.*--time-column"):
        prepared(file, user_column=1, item_column=2)
    with pytest.raises(InputError, match="gives 2 names"):
        prepared(file, column_names="user,item")


def test_hive_partitions_whose_schemas_drift(prepared, tmp_path):
    days = {
        "day=2": {"userId": pa.array([1], pa.int32()), "item": [2**53 + 1]},
        "day=10": {"item": ["a"], "USER_ID": ["1"], "added": [True]},
        "day=3": {"user_id": [1.0, None], "item": [5.0, 6.0]},
    }
    for folder, columns in days.items():
        (tmp_path / "user=me" / folder).mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / "user=me" / folder / "part.parquet")
    (tmp_path / "user=me" / "_SUCCESS").write_text("done")
    assert prepared(tmp_path / "user=me").histories == {1: [str(2**53 + 1), "5", "a"]}
    early = prepared(tmp_path / "user=me" / "day=*", where="day < 10")
    assert early.histories == {1: [str(2**53 + 1), "5"]}


def test_files_are_read_once_in_natural_order(prepared, saved):
    files = [saved(f"user,item\n1,{n}\n", f"it's [a] log/part-{n}.csv") for n in (10, 9, 1)]
    saved("Not data", "it's [a] log/README.txt")
    assert prepared([files[0].parent, files[1]]).histories == {1: [1, 9, 10]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "3,x,50\n", "Line: 6.*as many cells"),
        (CSV + "3,x,50,e,f\n", "Line: 6"),
        (CSV + '3,"x,50,e\n3,y,60,f\n', "Line: 6"),
        (gzip.compress((CSV + BODY * 5_000).encode())[:-30], "Cannot read"),
        (JSON_LINES + '{"user_id": 1, "item\n', "Malformed JSON"),
        (b"PAR1 and no more", "Cannot read"),
        (b"PK\x03\x04\x00\x00", "save a workbook as CSV"),
        ("", "holds no rows"),
        ("user,item\n", "is empty"),
        ("who,what\n1,2\n", "'who', 'what'. Choose one with --user-column"),
        ("user_id,CustomerID,item\n1,2,3\n", "'user_id', 'CustomerID'. Choose one"),
        ("user,item,item\n1,2,3\n", r"'item', 'item \(3\)'. Choose one"),
        ("user,item,order_date,ship_date\n1,2,3,4\n", "Choose one with --time-column"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_named_with_its_fault(prepared, saved, content, message):
    with pytest.raises(InputError, match=message) as caught:
        prepared(saved(content, "bad.csv"))
    assert "bad.csv" in str(caught.value)


def test_missing_files_and_columns(prepared, saved, tmp_path):
    with pytest.raises(InputError, match="no data file at"):
        prepared(tmp_path / "absent" / "*.csv")
    with pytest.raises(InputError, match="names the column 'buyer', but"):
        prepared(TABLE, user_column="buyer")
    with pytest.raises(InputError, match=r"other\.csv has no column 'ts'"):
        prepared([saved(CSV), saved("user_id,item_id\n1,2\n", "other.csv")])


def test_column_names_stay_names(prepared, saved):
    file = saved('a\'b,"x""); DROP TABLE log; --",rowid\n1,2,9\n1,3,8\n')
    result = prepared(file, user_column="a'b", item_column='x"); DROP TABLE log; --')
    assert result.histories == {1: [2, 3]}
