"""What the converters of `data_tools/` share: from a source's own files to Parquet."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from drim_dist.data import sql
from drim_dist.data.delimited import Hints
from drim_dist.data.files import find_files
from drim_dist.data.options import PrepareOptions
from drim_dist.data.parts import TextFile, reading
from drim_dist.data.sources import Source, find_inputs
from drim_dist.errors import InputError
from drim_dist.storage import Location, Where

_BATCH_SIZE = 100_000

Query = str | Callable[[list[str]], str]
LineParser = Callable[[str], Iterable[dict[str, Any]]]


def convert(files: Any, out: Location, query: Query, **hints: Any) -> int:
    """Write the result of a query on the view `source`, and return its number of rows.

    The query may depend on the source's column names. `hints` are the fields of `Hints`.
    """
    _check_free(out)
    with (
        tempfile.TemporaryDirectory() as scratch,
        sql.connect(Path(scratch), PrepareOptions.parse().memory_limit) as database,
    ):
        source = Source(database, find_inputs(files), Hints(**hints), Path(scratch))
        rows = " UNION ALL BY NAME ".join(f"FROM {part.relation}" for part in source.parts)
        query = query if isinstance(query, str) else query(source.columns)
        with out.writing() as path, reading(source.origin):
            database.execute(f"CREATE VIEW source AS {rows}")
            copy = f"COPY ({query}) TO {sql.literal(str(path))} (FORMAT parquet)"
            return sql.first_row(database, copy)[0]


def convert_lines(files: Where, out: Location, schema: pa.Schema, parse: LineParser) -> int:
    """Write the rows that `parse` makes of each line, and return their number."""
    _check_free(out)
    rows, num_rows = _parsed(files, parse), 0
    with out.writing() as path, pq.ParquetWriter(path, schema) as writer:
        while batch := list(islice(rows, _BATCH_SIZE)):
            writer.write_table(pa.Table.from_pylist(batch, schema))
            num_rows += len(batch)
    return num_rows


def _parsed(files: Where, parse: LineParser) -> Iterator[dict[str, Any]]:
    for file in find_files(files):
        with (
            reading(str(file.location)),
            TextFile.at(file.location.local()).open("strict") as lines,
        ):
            for number, line in enumerate(lines, 1):
                try:
                    yield from parse(line) if line.strip() else ()
                except (ValueError, SyntaxError, LookupError, TypeError, AttributeError) as error:
                    raise InputError(
                        f"Cannot read {file.location}, line {number}: {error!r}. "
                        "Mend the line, or check that this is the right file."
                    ) from None


def _check_free(out: Location) -> None:
    if out.exists():
        raise InputError(f"{out} already exists. Choose another --out, or delete it.")
