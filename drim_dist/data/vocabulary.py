"""From the values of an id column to ids, and from ids to rows."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from drim_dist.data import sql
from drim_dist.data.ids import WHOLE_NUMBER
from drim_dist.data.parts import UNTYPED
from drim_dist.data.sources import Source
from drim_dist.errors import InputError

NULLS = ("", "NULL", "\\N", "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?")
"""How databases and spreadsheets write a gap in untyped text."""
NULLS_AMONG_NUMBERS = (*NULLS, "null", "NA", "N/A", "n/a", "NaN", "nan", "None", "<NA>", "-")
"""These could be ids in a column of words, but not in a column of numbers."""

_ROUNDED_BY_SPREADSHEET = r"^[1-9][.,][0-9]+[Ee]\+[0-9]{2}$"
_EXACT_UP_TO = {"FLOAT": 2**24, "DOUBLE": 2**53}


def number_ids(
    source: Source, table: str, alias: str, column: str, among: Iterable[str] = ()
) -> pa.Array:
    """The distinct ids of a loaded column, in order.

    The table `{alias}_rows` then gives the `row` of each `value`: NULL where it is no id.
    Only rows with a value in each column of `among` count, so a line of totals changes no type.
    """
    database, kind = source.database, source.type_of(column)
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UNION", "BOOLEAN", "DATE", "TIME")):
        raise InputError(
            f"The column {column!r} of {source.origin} holds {kind}, but an id is one number or "
            "one text. Choose another column."
        )
    among = among if kind == UNTYPED else ()
    is_whole = " AND ".join(f"{each} IS NOT NULL" for each in (alias, *among))
    values = sql.column(database, f"SELECT DISTINCT {alias} FROM {table} WHERE {is_whole}")
    if (damaged := _damaged(values, kind)) is not None:
        query = f"SELECT min(rowid) FROM {table} WHERE {alias} = ?"
        (row,) = database.execute(query, [damaged]).fetchall()[0]
        raise InputError(
            f"{source.place_of(row)}, column {column!r}: the id {damaged} has been rounded, so "
            "different ids may have become one. Export the column as text or as integers."
        )
    ids = _untyped_ids(values, column) if kind == UNTYPED else _typed_ids(values)
    distinct = ids.drop_null().unique().sort()
    database.register("numbered", pa.table({"value": values, "row": pc.index_in(ids, distinct)}))
    database.execute(f"CREATE OR REPLACE TABLE {alias}_rows AS FROM numbered")
    database.unregister("numbered")
    return distinct


def _damaged(values: pa.Array, kind: str) -> str | float | None:
    if kind == UNTYPED:
        suspects = pc.match_substring_regex(values, _ROUNDED_BY_SPREADSHEET)
    elif kind in _EXACT_UP_TO:
        suspects = pc.greater_equal(pc.abs(values), float(_EXACT_UP_TO[kind]))
    else:
        return None
    return pc.min(values.filter(suspects)).as_py()


def _typed_ids(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        return _without(values, pc.is_nan(values))
    if pa.types.is_string(values.type):
        return _without(values, pc.equal(pc.utf8_trim_whitespace(values), ""))
    return values


def _untyped_ids(values: pa.Array, column: str) -> pa.Array:
    """Integers if every id is a plain whole number, and otherwise text, as it is spelt."""
    texts = pc.utf8_trim_whitespace(values)
    # The column's own name is a header that came along when files were joined end to end.
    numbers = _without(texts, pc.is_in(texts, pa.array([*NULLS_AMONG_NUMBERS, column])))
    if pc.all(pc.match_substring_regex(numbers, WHOLE_NUMBER)).as_py():
        numbers = pc.replace_substring_regex(numbers, WHOLE_NUMBER, r"\1")
        for kind in (pa.int64(), pa.uint64()):
            try:
                return numbers.cast(kind)
            except pa.ArrowInvalid:
                continue
        return numbers
    return _without(texts, pc.is_in(texts, pa.array([*NULLS, column])))


def _without(values: pa.Array, gaps: pa.Array) -> pa.Array:
    return pc.if_else(gaps, None, values)
