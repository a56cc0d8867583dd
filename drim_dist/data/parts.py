"""One file or frame as something that SQL can select from."""

import glob
import io
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self, TextIO

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from drim_dist.data import sql
from drim_dist.data.columns import folded
from drim_dist.data.delimited import Hints, Layout, find_layout
from drim_dist.data.files import File
from drim_dist.errors import InputError

UNTYPED = "UNTYPED"
"""The type of text that may stand for numbers, as in a CSV file."""

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_REMEDIES = {
    "unicode": "Pass its --encoding, such as cp1252, or save it as UTF-8",
    "invalid state": "Save it with one kind of line end, and with no stray quotes",
    "number of columns": "Give that line as many cells as the others, or delete it",
}
_NUM_HEAD_LINES = 60
_MAX_LINE_CHARS = 2_000_000


@dataclass(frozen=True)
class TextFile:
    path: Path
    codec: str | None

    @classmethod
    def at(cls, path: Path) -> Self:
        magic = _magic(path)
        return cls(path, next((_CODECS[each] for each in _CODECS if magic.startswith(each)), None))

    @property
    def arguments(self) -> str:
        return f"{_path_argument(self.path)}, compression = '{self.codec or 'uncompressed'}'"

    def open(self, errors: str = "replace") -> TextIO:
        stream = pa.input_stream(str(self.path), compression=self.codec)
        return io.TextIOWrapper(stream, "utf-8-sig", errors)


@dataclass(frozen=True)
class Part:
    origin: str
    relation: str
    types: dict[str, str]
    partitions: dict[str, str] = field(default_factory=dict)
    text: TextFile | None = None
    layout: Layout | None = None

    def find(self, column: str) -> str | None:
        """This part's spelling of a column."""
        if column in self.types:
            return column
        return next((each for each in self.types if folded(each) == folded(column)), None)

    def expression(self, column: str, as_text: bool = False) -> str:
        """SQL for a column. As text, a float is spelt as the same number in another file is."""
        own = self.find(column)
        if own is None:
            return "NULL"
        if own in self.partitions:
            return sql.literal(self.partitions[own])
        if as_text and self.types[own] in ("FLOAT", "DOUBLE"):
            return rf"nullif(regexp_replace({sql.name(own)}::VARCHAR, '\.0$', ''), 'nan')"
        return sql.name(own)

    def place_of(self, row: int) -> str:
        if not (self.text and self.layout):
            return f"{self.origin}, row {row + 1}"
        with self.text.open() as lines:
            return f"{self.origin}, line {self.layout.line_of(row, lines)}"


@contextmanager
def reading(origin: str) -> Iterator[None]:
    """Turn a parser's failure into a message that names the file."""
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise
    except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
        said = f"{type(error).__name__} {error}".lower()
        remedy = next((_REMEDIES[sign] for sign in _REMEDIES if sign in said), "Mend it")
        raise InputError(f"Cannot read {origin}: {sql.complaint(error)}. {remedy}.") from None


def frame_table(frame: Any) -> pa.Table:
    """An Arrow table, or a pandas or Polars frame, as an Arrow table."""
    try:
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"Cannot read this {type(frame).__name__} as a table: {error}. Pass a path, or an "
            "Arrow, pandas or Polars frame with one type in each column."
        ) from None


def open_frame(database: sql.Database, frame: Any, origin: str = "the frame") -> Part:
    view = f"frame_{uuid.uuid4().hex}"
    with reading(origin):
        database.register(view, frame)
        return Part(origin, view, _describe(database, view))


def open_file(database: sql.Database, file: File, hints: Hints, scratch: Path) -> Part:
    """Open a file by what it holds, whatever its name says."""
    origin = str(file.location)
    with reading(origin):
        path = file.location.local()
        magic = _magic(path)
        if magic.startswith(b"PAR1"):
            relation = f"read_parquet({_path_argument(path)})"
            part = Part(origin, relation, _describe(database, relation))
        elif magic == b"ARROW1":
            part = open_frame(database, ds.dataset(path, format="ipc"), origin)
        else:
            text = _in_utf8(TextFile.at(path), hints.encoding, scratch)
            part = _open_text(database, text, hints, origin)
    partitions = {key: value for key, value in file.partitions.items() if not part.find(key)}
    types = part.types | dict.fromkeys(partitions, UNTYPED)
    return replace(part, types=types, partitions=partitions)


def _magic(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(6)


def _in_utf8(text: TextFile, encoding: str, scratch: Path) -> TextFile:
    if encoding == "utf-8":
        return text
    copy = scratch / uuid.uuid4().hex
    with pa.input_stream(str(text.path), compression=text.codec) as source, copy.open("wb") as out:
        shutil.copyfileobj(pa.transcoding_input_stream(source, encoding, "utf-8"), out)
    return TextFile(copy, None)


def _open_text(database: sql.Database, text: TextFile, hints: Hints, origin: str) -> Part:
    with text.open() as stream:
        lines = list(islice(iter(lambda: stream.readline(_MAX_LINE_CHARS), ""), _NUM_HEAD_LINES))
    head = "".join(lines).lstrip()
    if "\0" in head:
        raise InputError(
            f"{origin} is not Parquet, Arrow, or text in {hints.encoding}. Unpack an archive, save "
            "a workbook as CSV, or pass --encoding (utf-16 for a spreadsheet's Unicode text)."
        )
    if head.removeprefix("[").lstrip().startswith("{") or '\n{"' in head[:200]:
        return _open_json(database, text, origin)
    layout = find_layout(lines, hints, origin)
    relation = f"read_csv({text.arguments}, {layout.arguments})"
    return Part(origin, relation, dict.fromkeys(layout.columns, UNTYPED), {}, text, layout)


def _open_json(database: sql.Database, text: TextFile, origin: str) -> Part:
    """Types come from every line. Strings stay strings, even those that look like dates."""
    types = _describe(database, f"read_json({text.arguments}, sample_size = -1)")
    for column, kind in types.items():
        if kind in ("JSON", "HUGEINT", "NULL", '"NULL"'):
            types[column] = UNTYPED
        elif kind.startswith(("DATE", "TIME", "UUID")):
            types[column] = "VARCHAR[]" if kind.endswith("]") else "VARCHAR"
    columns = ", ".join(
        f"{sql.literal(column)}: {sql.literal('VARCHAR' if kind == UNTYPED else kind)}"
        for column, kind in types.items()
    )
    relation = f"read_json({text.arguments}, format = 'auto', columns = {{{columns}}})"
    return Part(origin, relation, types)


def _path_argument(path: Path) -> str:
    return f"{sql.literal(glob.escape(str(path)))}, hive_partitioning = false"


def _describe(database: sql.Database, relation: str) -> dict[str, str]:
    rows = database.execute(f"DESCRIBE SELECT * FROM {relation}").fetchall()
    return {column: kind for column, kind, *_ in rows}
