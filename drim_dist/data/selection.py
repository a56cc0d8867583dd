"""From the rows of a log to its selected events, in order, with an account of the rest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from drim_dist.data import sql
from drim_dist.data.account import DROPPED
from drim_dist.data.columns import ITEM, TIME, USER, Role, listed, named
from drim_dist.data.conditions import Condition
from drim_dist.data.delimited import Hints
from drim_dist.data.events import CHUNK_SIZE, Chunk, Events
from drim_dist.data.options import PrepareOptions, names
from drim_dist.data.parts import reading
from drim_dist.data.sources import Inputs, Source
from drim_dist.data.times import ROW_ORDER, Clock, find_clock
from drim_dist.data.vocabulary import NULLS_AMONG_NUMBERS, number_ids
from drim_dist.errors import InputError
from drim_dist.progress import say

REASONS = ("kept", "blank", "where", "no_user", "no_item", "no_time", "unreadable_time", "window")
"""A row counts under the first reason that applies to it."""

_DATE = re.compile(r"\s*(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d){1,2})(?![\d.-])")
MAX_ROWS = 2**32
_A_FEW_ROWS = 3
_MAX_UNREADABLE_SHARE = 0.01
"""More than this points to a misread format, and dropping those rows would bias the log."""


@dataclass(frozen=True)
class Selection:
    events: Events
    user_ids: pa.Array
    item_ids: pa.Array
    clock: Clock
    columns: dict[str, str]
    num_rows: int
    dropped: dict[str, int]


def select_events(
    database: sql.Database, inputs: Inputs, options: PrepareOptions, scratch: Path
) -> Selection:
    source = Source(database, inputs, _hints(options), scratch)
    columns = _choose_columns(source, options)
    condition = Condition(options.where, source) if options.where else None
    source.load("log", columns | (condition.columns if condition else {}), columns.values())
    if not source.num_rows:
        raise InputError(f"{source.origin} is empty: it holds no events. Check the export.")
    if source.num_rows > MAX_ROWS:
        raise InputError(
            f"{source.origin} has {source.num_rows:,} rows, and the limit is {MAX_ROWS:,}. "
            "Pass fewer files."
        )
    clock = find_clock(source, columns["time"], options) if "time" in columns else ROW_ORDER
    time = f"{columns['time']!r} ({clock.description})" if "time" in columns else clock.description
    say(f"Users are in {columns['user']!r}, items in {columns['item']!r}, and times in {time}.")
    user_ids, item_ids = (
        number_ids(source, "log", role, columns[role], columns) for role in ("user", "item")
    )
    counts = _judge_rows(source, columns, clock, condition, options)
    _check_faults(source, columns, counts, options)
    events = Events(
        scratch, len(user_ids), len(item_ids), _sorted_chunks(database, options.repeats)
    )
    database.execute("DROP TABLE log")
    counts["repeat"] = counts.pop("kept") - len(events)
    return Selection(events, user_ids, item_ids, clock, columns, source.num_rows, counts)


def _hints(options: PrepareOptions) -> Hints:
    separator = "\t" if options.separator in ("\\t", "tab") else options.separator
    column_names = names(options.column_names)
    asked = [options.user_column, options.item_column, options.time_column, *column_names]
    return Hints(options.encoding, separator, column_names, [each for each in asked if each])


def _choose_columns(source: Source, options: PrepareOptions) -> dict[str, str]:
    asked = {USER: options.user_column, ITEM: options.item_column, TIME: options.time_column}
    columns: dict[str, str] = {}
    for role, wanted in asked.items():
        flag = f"--{role.noun}-column"
        if role is TIME and (wanted or "").lower() == "none":
            continue
        free = [each for each in source.columns if each not in columns.values()]
        if wanted:
            column = named(source.columns, wanted, flag, source.origin)
        elif not (column := _recognise(source, role, free, flag)):
            continue
        if column not in free:
            raise InputError(f"{flag} names {column!r}, which has another use. Pass another.")
        columns[role.noun] = column
    return columns


def _recognise(source: Source, role: Role, free: list[str], flag: str) -> str:
    if column := role.choose(free, flag, source.origin):
        return column
    if role is TIME:
        dated = _dated(source, free) if source.has_header else []
        is_named = source.has_header or not all(each.startswith("column") for each in free)
        if dated or is_named or not free:
            return Role("time", (".*",)).choose(dated, flag, source.origin) or ""
    if not source.has_header and source.columns[0] == "column1":
        raise InputError(
            f"{source.origin} has no header, so the {role.noun}'s column is unknown. Pass {flag} "
            f"with a position from 1 to {len(source.columns)}{' or `none`' * (role is TIME)}, or "
            "name the columns, as in --column-names user,item,time."
        )
    raise InputError(
        f"No column of {source.origin} has a usual name for the {role.noun}: it has "
        f"{listed(source.columns)}. Choose one with {flag}."
    )


def _dated(source: Source, columns: list[str]) -> list[str]:
    """The columns whose first value looks like a date, whatever they are called."""
    part = source.parts[0]
    values = "".join(f"{part.expression(each)}::VARCHAR, " for each in columns)
    with reading(part.origin):
        firsts = sql.first_row(source.database, f"SELECT {values} 0 FROM {part.relation} LIMIT 1")
    return [each for each, text in zip(columns, firsts, strict=False) if _DATE.match(text or "")]


def _judge_rows(
    source: Source,
    columns: dict[str, str],
    clock: Clock,
    condition: Condition | None,
    options: PrepareOptions,
) -> dict[str, int]:
    """Make the view `judged`, which gives each row's `reason`, and count the rows of each."""
    gaps = sql.literals([*NULLS_AMONG_NUMBERS, columns.get("time", "")])
    no_time = f"(time IS NULL OR trim(time::VARCHAR) IN {gaps})" if "time" in columns else "true"
    values = [
        "rowid AS _position, user AS _user, item AS _item",
        f"{clock.expression} AS _time, CASE WHEN _time IS NULL THEN {no_time} END AS _no_time",
        *(_condition_values(source, columns, clock, condition) if condition else []),
    ]
    no_user, no_item = (_is_no_id(source.database, role) for role in ("user", "item"))
    rules = {
        "blank": f"{no_user} AND {no_item} AND coalesce(_no_time, {clock.kind == 'order'})",
        "where": f"({condition.expression if condition else 'true'}) IS NOT TRUE",
        "no_user": no_user,
        "no_item": no_item,
        "no_time": "_no_time",
        "unreadable_time": "_time IS NULL",
        "window": _is_outside_window(clock, options),
    }
    cases = " ".join(f"WHEN {rule} THEN {REASONS.index(name)}" for name, rule in rules.items())
    try:
        source.database.execute(
            f"CREATE VIEW judged AS SELECT _position, _user, _item, _time, "
            f"CASE {cases} ELSE 0 END AS reason FROM (SELECT {', '.join(values)} FROM log)"
        )
        found = source.database.execute("SELECT reason, count(*) FROM judged GROUP BY 1").fetchall()
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        if condition is None:
            raise
        raise condition.refusal(sql.complaint(error)) from None
    return {reason: dict(found).get(index, 0) for index, reason in enumerate(REASONS)}


def _condition_values(
    source: Source, columns: dict[str, str], clock: Clock, condition: Condition
) -> Iterator[str]:
    for alias, column in condition.columns.items():
        # Dates as text would be compared letter by letter.
        is_date = column == columns.get("time") and "dates" in clock.description
        is_text = source.stored_type(column) == "VARCHAR"
        value = "make_timestamp(_time)" if is_date and is_text else condition.typed(alias)
        yield f"{value} AS {sql.name(column)}"


def _is_no_id(database: sql.Database, role: str) -> str:
    gaps = f"SELECT value FROM {role}_rows WHERE row IS NULL"
    listed_gap = f" OR _{role} IN ({gaps})" if sql.first_row(database, gaps) else ""
    return f"(_{role} IS NULL{listed_gap})"


def _is_outside_window(clock: Clock, options: PrepareOptions) -> str:
    rules = ["false"]
    if options.since:
        rules.append(f"_time < {clock.parse(options.since, '--since')}")
    if options.until:
        rules.append(f"_time >= {clock.parse(options.until, '--until')}")
    return " OR ".join(rules)


def _check_faults(
    source: Source, columns: dict[str, str], counts: dict[str, int], options: PrepareOptions
) -> None:
    num_rows = source.num_rows - counts["blank"] - counts["where"]
    anonymous = (options.max_anonymous_share, "raise --max-anonymous-share to drop them")
    bad = (options.max_bad_share, "raise --max-bad-share to drop them")
    unreadable = (_MAX_UNREADABLE_SHARE, "pass --time-format with a strptime format or `number`")
    limits = {"no_user": anonymous, "no_item": bad, "no_time": bad, "unreadable_time": unreadable}
    for reason, (share, remedy) in limits.items():
        is_few = share > 0 and reason.startswith("no_") and counts[reason] <= _A_FEW_ROWS
        if counts[reason] <= share * num_rows or is_few:
            continue
        role, database = reason.partition("_")[2], source.database
        query = f"SELECT min(_position) FROM judged WHERE reason = {REASONS.index(reason)}"
        (row,) = sql.first_row(database, query)
        (value,) = sql.first_row(database, f"SELECT {role}::VARCHAR FROM log WHERE rowid = {row}")
        raise InputError(
            f"{counts[reason]:,} of {num_rows:,} rows {DROPPED[reason]}, and the limit is "
            f"{share:.0%}. The first is at {source.place_of(row)}, where the column "
            f"{columns[role]!r} holds {repr(value[:80]) if value else 'nothing'}. "
            f"Mend them, or {remedy}."
        )


def _sorted_chunks(database: sql.Database, repeats: str) -> Iterator[Chunk]:
    """The kept rows by user and time. Ties keep the input's order."""
    one_of_each = ""
    if repeats in ("first", "last"):
        way = "ASC" if repeats == "first" else "DESC"
        one_of_each = (
            "QUALIFY row_number() OVER "
            f"(PARTITION BY users.row, items.row ORDER BY _time {way}, _position {way}) = 1"
        )
    # The item rides in the low bits of the last key, since a sort with no payload is faster.
    query = f"""
        SELECT users.row, _time, (_position << 31) | items.row AS tie FROM judged
        JOIN user_rows users ON _user = users.value JOIN item_rows items ON _item = items.value
        WHERE reason = 0 {one_of_each} ORDER BY users.row, _time, tie
    """
    for batch in database.sql(query).to_arrow_reader(CHUNK_SIZE):
        users, times, ties = (column.to_numpy() for column in batch.columns)
        yield Chunk(users, ties.astype(np.int32) & (2**31 - 1), times)
