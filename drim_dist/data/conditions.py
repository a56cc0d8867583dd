"""`--where`: a user's SQL condition, over columns that a delimited file leaves untyped."""

import re

import duckdb

from drim_dist.data import sql
from drim_dist.data.columns import listed
from drim_dist.data.parts import UNTYPED
from drim_dist.data.sources import Source
from drim_dist.data.vocabulary import NULLS_AMONG_NUMBERS
from drim_dist.errors import InputError

_READERS = {
    r"[-+]?(0|[1-9]\d{0,30})": "TRY_CAST({} AS HUGEINT)",
    # A comma before exactly three digits might mark thousands, so that column stays text.
    r"[-+]?(0|[1-9]\d*)(,(\d\d?|\d{4,}))?": "TRY_CAST(replace({}, ',', '.') AS DOUBLE)",
    r"(?i)true|false": "TRY_CAST({} AS BOOLEAN)",
    r"(?i)[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf)": "TRY_CAST({} AS DOUBLE)",
}


class Condition:
    """One expression over the columns of a row. A row for which it is NULL is left out."""

    def __init__(self, text: str, source: Source) -> None:
        self.text, self.source = text, source
        self._notes: list[str] = []
        try:
            self.expression = str(duckdb.SQLExpression(text))
        except duckdb.Error as error:
            raise self.refusal(sql.complaint(error)) from None
        words = re.sub(r"'[^']*'", "", self.expression)
        if re.search(r"\bselect\b|\(\s*from\b", re.sub('"[^"]*"', "", words), re.IGNORECASE):
            raise self.refusal("it may hold no query of its own")
        mentioned = [
            column
            for column in source.columns
            if re.search(rf"(?<!\w){re.escape(column)}(?!\w)", words, re.IGNORECASE)
        ]
        self.columns = {f"where_{index}": column for index, column in enumerate(mentioned)}
        """The columns to load, by alias."""

    def typed(self, alias: str) -> str:
        """SQL for a loaded column: numbers or booleans where all its values are."""
        column, database = self.columns[alias], self.source.database
        if self.source.type_of(column) != UNTYPED:
            return alias
        value = f"trim({alias})"
        present = f"FROM log WHERE {value} NOT IN {sql.literals([*NULLS_AMONG_NUMBERS, column])}"
        for pattern, reader in _READERS.items():
            fits = f"regexp_full_match({value}, {sql.literal(pattern)})"
            query = f"SELECT rowid, {value} {present} AND NOT {fits} LIMIT 1"
            if not (misfit := sql.first_row(database, query)):
                return reader.format(value)
        row, text = misfit
        place = self.source.place_of(row)
        self._notes.append(f" The column {column!r} is text, since {place} holds {text!r}.")
        return f"nullif({value}, '')"

    def refusal(self, reason: str) -> InputError:
        return InputError(
            f"--where {self.text!r} cannot be used: {reason}.{''.join(self._notes)} "
            f"Write one SQL condition on {listed(self.source.columns)}, with text in single "
            "quotes and unusual names in double quotes."
        )
