"""Where the table lies in a delimited file: its separator, its header, and what is above it.

DuckDB parses the rows, but is told the layout. Left to sniff, it takes a padded title for the
header and passes over leading rows of another width without a word.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from drim_dist.data import sql
from drim_dist.data.columns import ITEM, USER, folded
from drim_dist.errors import InputError

SEPARATORS = ("\t", "::", ";", ",", "|", "\x01", " ")
"""In order of preference, where several divide the lines equally well."""

_HEADER_WITHIN = 30
_ID_NAME = re.compile("|".join(USER.tiers + ITEM.tiers))
_UNIT = "\x1f"


@dataclass(frozen=True)
class Hints:
    """What the user said about a file."""

    encoding: str = "utf-8"
    separator: str | None = None
    column_names: Sequence[str] = ()
    expected: Sequence[str] = ()
    """Names that the header should hold."""


@dataclass(frozen=True)
class Layout:
    separator: str
    columns: list[str]
    num_leading_rows: int
    """The rows before the first row of data, blank ones included."""
    has_header: bool

    @property
    def arguments(self) -> str:
        """The arguments of DuckDB's `read_csv`. Every column is text, so that "007" stays so."""
        columns = ", ".join(f"{sql.literal(each)}: 'VARCHAR'" for each in self.columns)
        quote = "" if self.separator == "::" else '"'  # MovieLens titles hold bare quotes.
        return (
            f"auto_detect = false, header = false, skip = {self.num_leading_rows}, "
            f"delim = {sql.literal(self.separator)}, quote = '{quote}', escape = '{quote}', "
            f"columns = {{{columns}}}"
        )

    def line_of(self, row: int, lines: Iterable[str]) -> int:
        """The line of a row, which blank lines and quoted line breaks push down."""
        rows = (
            each for each in _rows(lines, self.separator) if each.place >= self.num_leading_rows
        )
        found = next(islice(rows, row, None), None)
        return found.line if found else self.num_leading_rows + row + 1


class _Row(NamedTuple):
    place: int
    line: int
    cells: list[str]


def find_layout(lines: list[str], hints: Hints, origin: str) -> Layout:
    """Work out the layout from a file's first lines."""
    head = "".join(lines)
    present = [each for each in SEPARATORS if each in head] or [","]
    separator = hints.separator or max(present, key=lambda each: _fit(lines, each, hints))
    rows = [row for row in _rows(lines, separator) if "".join(row.cells).strip()]
    if not rows:
        raise InputError(f"{origin} holds no rows. Check the export that wrote it.")
    header = _find_header([row.cells for row in rows], hints)
    if header is None:
        width = max(len(row.cells) for row in rows)
        first = next((row for row in rows if not _is_title(row.cells, width)), rows[0])
        names, num_leading_rows = [""] * len(first.cells), first.place
    else:
        names, num_leading_rows = rows[header].cells, rows[header].place + 1
    if hints.column_names and len(hints.column_names) != len(names):
        raise InputError(
            f"--column-names gives {len(hints.column_names)} names, but {origin} has "
            f"{len(names)} columns. Name each of them."
        )
    columns = _distinct(hints.column_names or names)
    return Layout(separator, columns, num_leading_rows, header is not None)


def _rows(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    # The csv module takes only separators of one character.
    reader = csv.reader((line.replace(separator, _UNIT) for line in lines), delimiter=_UNIT)
    line = 1
    try:
        for place, cells in enumerate(reader):
            if cells:
                yield _Row(place, line, [each.replace(_UNIT, separator) for each in cells])
            line = reader.line_num + 1
    except csv.Error:  # An unclosed quote, which DuckDB will report with its line.
        return


def _fit(lines: list[str], separator: str, hints: Hints) -> tuple[int, int]:
    """How well a separator divides the lines: into a known header, and into equal rows."""
    rows = [row.cells for row in _rows(lines, separator) if len(row.cells) > 1]
    num_known = max((_num_known(cells, hints) for cells in rows[:_HEADER_WITHIN]), default=0)
    num_equal = max(Counter(map(len, rows)).values(), default=0)
    # Spaces also divide the words of a title, a header or a date.
    return (0, num_equal // 2) if separator == " " and num_known < 2 else (num_known, num_equal)


def _num_known(cells: list[str], hints: Hints) -> int:
    expected = {folded(each) for each in hints.expected if not each.isdecimal()}
    words = set(map(folded, cells))
    return sum(word in expected or bool(_ID_NAME.fullmatch(word)) for word in words)


def _find_header(rows: list[list[str]], hints: Hints) -> int | None:
    """The row that best names the columns, or else a full row of words above rows with digits."""
    top = rows[:_HEADER_WITHIN]
    scores = [(_num_known(cells, hints), len(cells)) for cells in top]
    best = scores.index(max(scores))
    # A title has no full row of data above it, and a cell that reads "item" among the data has.
    above = [cells for cells in top[:best] if _is_full(cells, len(top[best]))]
    if scores[best][0] > 1 or (scores[best][0] and not above and not _has_number(top[best])):
        return best
    width = max(map(len, top))
    first = next((index for index, cells in enumerate(top) if _is_full(cells, width)), 0)
    has_digits = [bool(re.search(r"\d", "".join(cells))) for cells in rows[first : first + 2]]
    return first if has_digits == [False, True] else None


def _is_full(cells: list[str], width: int) -> bool:
    return sum(bool(cell.strip()) for cell in cells) > width / 2


def _is_title(cells: list[str], width: int) -> bool:
    return not _is_full(cells, width) and bool(re.match(r"[^\W\d]{2,}[\s=:]|#", cells[0] + " "))


def _has_number(cells: list[str]) -> bool:
    return sum(cell.strip()[:1].isdecimal() for cell in cells) >= len(cells) / 2


def _distinct(names: Sequence[str]) -> list[str]:
    columns: list[str] = []
    for position, name in enumerate(names, 1):
        name = name.strip() or f"column{position}"
        is_taken = name.lower() in map(str.lower, columns)
        columns.append(f"{name} ({position})" if is_taken else name)
    return columns
