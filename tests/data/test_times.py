from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pytest

from drim_dist.errors import InputError

MOMENTS = [
    datetime(2023, *parts, tzinfo=UTC) for parts in [(1, 2, 9, 5), (1, 25, 0, 0), (2, 1, 21, 30)]
]
MICROSECONDS = [int(each.timestamp()) * 10**6 for each in MOMENTS]


def log(times):
    return pa.table({"user": [1] * len(times), "item": range(len(times)), "time": times})


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M",
        "%Y/%m/%d %I:%M %p",
        "%Y.%m.%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%y %H:%M",
        "%m-%d-%Y %I:%M:%S %p",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %I:%M\u202f%p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%Y%m%d%H%M%S",
    ],
)
def test_spellings_of_dates(prepared, pattern):
    times = [each.strftime(pattern) for each in reversed(MOMENTS)]
    order = {"date_order": "mdy"} if pattern.startswith("%m/%d/%y") else {}
    assert prepared(log(times), **order).dataset.times.tolist() == MICROSECONDS


@pytest.mark.parametrize(
    "units", [(1, 1, 1), (10**3,) * 3, (10**6,) * 3, (10**9,) * 3, (10**3, 1, 10**6)]
)
def test_units_since_1970(prepared, units):
    times = [each // 10**6 * unit for each, unit in zip(MICROSECONDS, units, strict=True)]
    dataset = prepared(log(times)).dataset
    assert dataset.times.tolist() == MICROSECONDS
    assert dataset.manifest.time_kind == "timestamp"


def test_zones_are_applied(prepared):
    zones = [timezone(timedelta(hours=hours)) for hours in (9, -5, 0)]
    texts = [each.astimezone(zone).isoformat() for each, zone in zip(MOMENTS, zones, strict=True)]
    typed = pa.array(MOMENTS, pa.timestamp("ns", "Asia/Tokyo"))
    assert prepared(log(texts)).dataset.times.tolist() == MICROSECONDS
    assert prepared(log(typed)).dataset.times.tolist() == MICROSECONDS


def test_day_and_month_are_never_guessed(prepared):
    times = ["01/02/2023", "02/01/2023"]
    with pytest.raises(InputError, match=r"'01/02/2023'.*--date-order dmy or mdy"):
        prepared(log(times))
    assert prepared(log(times), date_order="dmy").histories == {1: [1, 0]}
    assert prepared(log(times), date_order="mdy").histories == {1: [0, 1]}
    with pytest.raises(InputError, match=r"mixes.*'01/13/2023'.*'13/01/2023'"):
        prepared(log([*times, "13/01/2023", "01/13/2023"]))
    with pytest.raises(InputError, match="--date-order dmy or ymd"):
        prepared(log(["23/01/02", "23/01/25"]))


def test_one_late_date_settles_the_order(prepared):
    result = prepared(log(["01/02/2023"] * 10_001 + ["13/01/2023"]))
    assert result.account["last_time"].startswith("2023-02-01")


def test_positions_fractions_and_row_order(prepared):
    assert prepared(log([10, 9, -1])).dataset.times.tolist() == [-1, 9, 10]
    assert prepared(log(["10", "9"])).histories == {1: [1, 0]}
    assert prepared(log([44929.4, 44929.2]), until=44929.3).histories == {1: [1]}
    assert prepared(log([2**62 + 1, 2**62]), time_format="number").histories == {1: [1, 0]}
    in_order = prepared(log([2, 1]), time_column="none")
    assert (in_order.histories, in_order.dataset.manifest.time_kind) == ({1: [0, 1]}, "order")


def test_dates_are_found_under_any_name_and_durations_are_not(prepared):
    table = log(["2023-05-02", "2023-05-01"])
    assert prepared(table.rename_columns({"time": "Datum"})).histories == {1: [1, 0]}
    assert prepared(log([9, 3]).rename_columns({"time": "watch_time"})).histories == {1: [0, 1]}


def test_unreadable_times(prepared):
    assert prepared(log([1511658000] * 200 + [15])).dropped == {"unreadable_time": 1}
    assert prepared(log(["2023-01-01"] * 200 + ["9999-12-31"])).dropped == {"unreadable_time": 1}
    odd = log(["02 of 01, 2023", "01 of 01, 2023"])
    with pytest.raises(InputError, match=r"row 1.*'time' holds '02 of 01, 2023'.*--time-format"):
        prepared(odd)
    assert prepared(odd, time_format="%d of %m, %Y").histories == {1: [1, 0]}
    with pytest.raises(InputError, match="--time-format '%Q' is not valid"):
        prepared(odd, time_format="%Q")
