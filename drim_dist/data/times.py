"""From a time column, however it is spelt, to integers that order the events."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import Literal

import duckdb

from drim_dist.data import sql
from drim_dist.data.columns import POSITIONS, folded
from drim_dist.data.options import PrepareOptions
from drim_dist.data.sources import Source
from drim_dist.errors import InputError

_SAMPLE_SIZE = 2_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICRO = 1_000_000

_NUMERIC_DATES = {
    "dmy": ("%d/%m/%y", "%d/%m/%Y"),
    "mdy": ("%m/%d/%y", "%m/%d/%Y"),
    "ymd": ("%y/%m/%d",),
}
_PLAIN_DATES = (
    "%Y/%m/%d",
    "%Y%m%d",
    "%Y年%m月%d日",
    *(
        f"{weekday}{date.replace('%b', month)}"
        for weekday in ("", "%a ", "%A ")
        for month in ("%b", "%B")
        for date in ("%d %b %y", "%d %b %Y", "%b %d %Y", "%d/%b/%y", "%d/%b/%Y", "%b/%d/%Y")
    ),
)
_CLOCKS = (
    "",
    *(
        f"{clock}{zone}"
        for clock in (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
        for zone in ("", " %z", "%z")
    ),
    "T%H%M%S",
    ":%H:%M:%S %z",
)


@dataclass(frozen=True)
class Clock:
    """How to read the log's times."""

    kind: Literal["timestamp", "number", "order"]
    expression: str
    """SQL for the time as an integer, or NULL where it cannot be read."""
    description: str
    scale: int = 1
    """Numbers with fractions are stored in millionths."""

    def parse(self, text: str, flag: str) -> int:
        """A cut-off that the user gave."""
        try:
            if self.kind != "timestamp":
                return int(text) * self.scale if text.isdecimal() else int(float(text) * self.scale)
            if text.isdecimal() and len(text) in (9, 10):
                return int(text) * _MICRO
            moment = datetime.fromisoformat(text)
        except (ValueError, OverflowError):
            form = "a date such as 2024-01-31T18:00" if self.kind == "timestamp" else "a number"
            raise InputError(
                f"{flag} {text!r} does not fit the log's times ({self.description}). Pass {form}."
            ) from None
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)

    def show(self, time: int) -> str | float:
        if self.kind == "timestamp":
            return (_EPOCH + timedelta(microseconds=int(time))).isoformat()
        return int(time) if self.scale == 1 else int(time) / self.scale


ROW_ORDER = Clock("order", "rowid", "the order of the rows")


def find_clock(source: Source, column: str, options: PrepareOptions) -> Clock:
    """Study the column `time` of the loaded table `log`."""
    database, kind = source.database, source.stored_type(column)
    if kind.startswith(("TIMESTAMP", "DATE")) and not kind.endswith("]"):
        zoned = "::TIMESTAMPTZ" if kind.startswith("TIMESTAMPTZ") else ""  # From nanoseconds.
        return _timestamps(f"epoch_us(time{zoned})", "timestamps")
    if kind.endswith("]") or kind.startswith(("TIME", "STRUCT", "MAP", "BOOLEAN", "INTERVAL")):
        raise InputError(
            f"The column {column!r} holds {kind}, which cannot order events. "
            "Pass another --time-column, or `none` to take the order of the rows."
        )
    step = source.num_rows // _SAMPLE_SIZE | 1
    database.execute(
        f"CREATE TABLE sample AS SELECT time FROM log WHERE rowid % {step} = 0 "
        "AND trim(time::VARCHAR) <> ''"
    )
    is_position = folded(column) in POSITIONS
    if options.time_format == "number":
        return _numbers(database, kind)
    if options.time_format:
        return _formatted(database, options.time_format)
    if _share(database, "TRY_CAST(time AS DOUBLE)") < 0.5:
        return _spelt(source, column, options.date_order)
    if not is_position:
        for description, expression in _NUMERIC_TIMES.items():
            if _share(database, expression) >= 0.5:
                mixed = f"coalesce({expression}, {_ISO})" if kind == "VARCHAR" else expression
                return _timestamps(mixed, description)
    return _numbers(database, kind)


def _epoch() -> str:
    """Each value's size gives its unit, since the years 1973 to 2286 do not overlap among them."""
    number = "TRY_CAST(time AS DOUBLE)"
    cases = " ".join(
        f"WHEN {number} BETWEEN 1e{8 + digits} AND 1e{10 + digits} THEN {number} * 1e{6 - digits}"
        for digits in (0, 3, 6, 9)
    )
    return f"(CASE {cases} END)::BIGINT"


def _compact(low: float, high: float, pattern: str) -> str:
    return (
        f"CASE WHEN TRY_CAST(time AS DOUBLE) BETWEEN {low} AND {high} "
        f"THEN epoch_us(try_strptime(time::BIGINT::VARCHAR, '{pattern}')) END"
    )


_NUMERIC_TIMES = {
    "dates as YYYYMMDD": _compact(1.97e7, 2.1e7, "%Y%m%d"),
    "dates as YYYYMMDDhhmmss": _compact(1.97e13, 2.1e13, "%Y%m%d%H%M%S"),
    "time since 1970": _epoch(),
}
# Times in UTC skip the slow calendar of zones. Unchecked, 01/02/03 would be a day of the year 1.
_ISO = (
    r"CASE WHEN regexp_matches(time, '^\d{4}-\d\d-\d\d([ T][\d:.]+Z?)?$') "
    "THEN epoch_us(TRY_CAST(time AS TIMESTAMP)) "
    r"WHEN regexp_matches(time, '^\s*\d{4}[-/]') THEN epoch_us(TRY_CAST(time AS TIMESTAMPTZ)) END"
)
_TIDIED = (
    r"regexp_replace(regexp_replace(trim(regexp_replace(time, '[,\s\pZ]+', ' ', 'g')), "
    r"'^(\w+)(?:[-/.] ?)(\w+)[-/.] ?(\d+)\.?', '\1/\2/\3'), ' ?(UTC|GMT|Z)$', '')"
)
"""The text with single spaces, no commas, slashes between the parts of a date, and no UTC."""


def _timestamps(expression: str, description: str) -> Clock:
    return Clock("timestamp", _plausible(expression), description)


def _plausible(microseconds: str) -> str:
    """Sixteen digits span 1653 to 2286. Other years are stand-ins for no date, or misread."""
    # A CASE or a nullif would parse each date twice.
    return f"TRY_CAST({microseconds} AS DECIMAL(16, 0))::BIGINT"


def _numbers(database: sql.Database, kind: str) -> Clock:
    number = "TRY_CAST(time AS DOUBLE)"
    query = f"SELECT 1 FROM log WHERE isfinite({number}) AND {number} <> round({number}) LIMIT 1"
    if "INT" not in kind and sql.first_row(database, query):
        return Clock("number", f"TRY_CAST({number} * {_MICRO} AS BIGINT)", "numbers", _MICRO)
    return Clock("number", "TRY_CAST(time AS BIGINT)", "numbers")


def _formatted(database: sql.Database, pattern: str) -> Clock:
    expression = f"epoch_us(try_strptime(trim(time::VARCHAR), {sql.literal(pattern)}))"
    try:
        _share(database, expression)
    except duckdb.Error as error:
        raise InputError(
            f"--time-format {pattern!r} is not valid: {sql.complaint(error)}. "
            "Pass a strptime format, such as '%d.%m.%Y %H:%M'."
        ) from None
    return _timestamps(expression, f"dates as {pattern}")


def _spelt(source: Source, column: str, date_order: str | None) -> Clock:
    """Dates as text. Only the spellings seen in the sample are tried on every row."""
    database = source.database
    (is_all_iso,) = sql.first_row(database, f"SELECT count({_ISO}) = count(*) FROM sample")
    if is_all_iso:
        return _timestamps(f"coalesce({_ISO}, {_epoch()})", "ISO dates")
    readers = [_ISO, _reader(_seen_formats(database, _PLAIN_DATES)), _epoch()]
    numeric = _seen_formats(database, sum(_NUMERIC_DATES.values(), ()))
    description = "dates"
    if numeric:
        clocks = sorted({pattern[len("%d/%m/%y") :] for pattern in numeric})
        orders = {
            order: _reader([date + clock for date, clock in product(dates, clocks)])
            for order, dates in _NUMERIC_DATES.items()
        }
        date_order = date_order or _settle_order(source, column, orders)
        readers.insert(1, orders[date_order])
        description = f"dates in the order {date_order}"
    return _timestamps(f"coalesce({', '.join(readers)})", description)


def _seen_formats(database: sql.Database, dates: tuple[str, ...]) -> list[str]:
    database.execute(
        f"CREATE OR REPLACE TABLE tidied AS SELECT DISTINCT {_TIDIED} AS text FROM sample "
        f"WHERE ({_ISO}) IS NULL"
    )
    patterns = [date + clock for date, clock in product(dates, _CLOCKS)]
    tests = ", ".join(
        f"bool_or(try_strptime(text, {sql.literal(each)}) > '1900-01-01')" for each in patterns
    )
    seen = sql.first_row(database, f"SELECT {tests} FROM tidied")
    return [pattern for pattern, is_seen in zip(patterns, seen, strict=True) if is_seen]


def _reader(patterns: list[str]) -> str:
    if not patterns:
        return "NULL"
    return _plausible(f"epoch_us(try_strptime({_TIDIED}, {sql.literals(patterns)}))")


def _settle_order(source: Source, column: str, orders: dict[str, str]) -> str:
    """The order of day, month and year that reads every date, if the whole log leaves one."""
    database = source.database
    readings = ", ".join(f"{reader} AS {order}" for order, reader in orders.items())
    database.execute(
        f"CREATE TABLE readings AS SELECT *, {readings} "
        "FROM (SELECT time, min(rowid) AS row FROM log GROUP BY time) "
        f"WHERE coalesce({', '.join(orders)}) IS NOT NULL"
    )

    def example(condition: str) -> str | None:
        query = f"SELECT row, time FROM readings WHERE {condition} ORDER BY row LIMIT 1"
        found = sql.first_row(database, query)
        return f"{found[1]!r} ({source.place_of(found[0])})" if found else None

    failures = {order: example(f"{order} IS NULL") for order in orders}
    possible = [order for order in orders if not failures[order]]
    if not possible:
        raise InputError(
            f"The column {column!r} mixes orders of day and month: {failures['dmy']} is not day "
            f"first, and {failures['mdy']} is not month first. Export it as ISO dates."
        )
    if unclear := example(f"least({', '.join(possible)}) <> greatest({', '.join(possible)})"):
        raise InputError(
            f"The column {column!r} does not show the order of day, month and year in {unclear}. "
            f"Pass --date-order {' or '.join(possible)}."
        )
    database.execute("DROP TABLE readings")
    return possible[0]


def _share(database: sql.Database, expression: str) -> float:
    """The share of the sample that an expression can read."""
    query = f"SELECT count({expression}) / greatest(count(*), 1) FROM sample"
    return sql.first_row(database, query)[0]
