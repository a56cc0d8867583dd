"""A table that a user gave: files of any format whose schemas may drift, or a frame."""

import hashlib
import os
from bisect import bisect_right
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa

from drim_dist.data import sql
from drim_dist.data.columns import folded, listed
from drim_dist.data.delimited import Hints
from drim_dist.data.files import File, find_files
from drim_dist.data.parts import UNTYPED, frame_table, open_file, open_frame, reading
from drim_dist.errors import InputError
from drim_dist.progress import progress_bar
from drim_dist.storage import Location

Inputs = list[File | pa.Table]

_STORED_AS_TEXT = (UNTYPED, "ENUM", "BLOB", "UUID", '"NULL"', "NULL")


def find_inputs(given: Any) -> Inputs:
    """Resolve a path, a folder, a glob, a frame, or a list of them. No file is taken twice."""
    inputs: dict[object, File | pa.Table] = {}
    for index, each in enumerate(given if isinstance(given, list | tuple) else [given]):
        if isinstance(each, str | os.PathLike | Location):
            inputs |= {str(file.location): file for file in find_files(each)}
        else:
            inputs[index] = frame_table(each)
    if not inputs:
        raise InputError("The list of inputs is empty. Pass a file, a folder, a glob or a frame.")
    return list(inputs.values())


def identity(inputs: Inputs) -> str:
    """A short text that differs for other inputs. Files are known by path, size and time."""
    digest = hashlib.sha256()
    for each in inputs:
        if isinstance(each, File):
            digest.update(f"{each.location} {each.version}\n".encode())
        else:
            for batch in each.to_batches(100_000):
                digest.update(batch.serialize())
            digest.update(each.schema.remove_metadata().serialize())
    first = inputs[0].location if isinstance(inputs[0], File) else "a frame"
    return f"{first}{' and others' if len(inputs) > 1 else ''} (version {digest.hexdigest()[:16]})"


class Source:
    """Columns are matched between files by name, in any letter case and any order."""

    def __init__(self, database: sql.Database, inputs: Inputs, hints: Hints, scratch: Path) -> None:
        self.database = database
        self.parts = [
            open_file(database, each, hints, scratch)
            if isinstance(each, File)
            else open_frame(database, each)
            for each in inputs
        ]
        self.origin = self.parts[0].origin + (" and the files with it" if len(inputs) > 1 else "")
        self.columns: list[str] = []
        for part in self.parts:
            known = set(map(folded, self.columns))
            self.columns += [each for each in part.types if folded(each) not in known]
        self._starts = [0]

    @property
    def has_header(self) -> bool:
        layout = self.parts[0].layout
        return layout is None or layout.has_header

    @property
    def num_rows(self) -> int:
        """The rows loaded."""
        return self._starts[-1]

    def type_of(self, column: str) -> str:
        """DuckDB's type, or `UNTYPED` for a delimited file and where the files disagree."""
        types = {part.types[own] for part in self.parts if (own := part.find(column))}
        if len(types) > 1:
            types -= {"NULL", '"NULL"'}
        if len(types) == 1:
            return types.pop()
        return "VARCHAR[]" if all(each.endswith("[]") for each in types) else UNTYPED

    def stored_type(self, column: str) -> str:
        kind = self.type_of(column)
        if kind.startswith(_STORED_AS_TEXT):
            return "VARCHAR[]" if kind.endswith("[]") else "VARCHAR"
        return kind

    def load(self, table: str, columns: dict[str, str], required: Collection[str]) -> None:
        """Copy `columns` (alias to name) into `table`, whose `rowid` is then the input's order."""
        self._check_present(required)
        stored = {each: self.stored_type(each) for each in columns.values()}
        types = ", ".join(f"{alias} {stored[each]}" for alias, each in columns.items())
        self.database.execute(f"CREATE OR REPLACE TABLE {table} ({types})")
        with progress_bar("Reading", len(self.parts)) as advance:
            for part in self.parts:
                values = ", ".join(
                    part.expression(each, stored[each] == "VARCHAR") for each in columns.values()
                )
                with reading(part.origin):
                    query = f"INSERT INTO {table} SELECT {values} FROM {part.relation}"
                    (num_rows,) = sql.first_row(self.database, query)
                self._starts.append(self.num_rows + num_rows)
                advance(1)

    def place_of(self, row: int) -> str:
        """The file and line of a loaded row."""
        index = bisect_right(self._starts, row) - 1
        return self.parts[index].place_of(row - self._starts[index])

    def _check_present(self, columns: Collection[str]) -> None:
        for part in self.parts:
            for column in columns:
                if part.find(column) is None:
                    raise InputError(
                        f"{part.origin} has no column {column!r}, only {listed(list(part.types))}. "
                        "Leave that file out, for instance with a glob."
                    )
