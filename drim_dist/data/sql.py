"""The DuckDB connection, and the quoting that keeps names and values from becoming SQL."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

Database = duckdb.DuckDBPyConnection

_INTERPRETER_BYTES = 250_000_000
_BYTES_PER_THREAD = 125_000_000


def connect(scratch: Path, memory_limit: int, num_threads: int | None = None) -> Database:
    """A database that spills into `scratch`, downloads nothing and reads times as UTC."""
    # DuckDB counts only its own buffers. The last quarter is for its overheads, and for the ids.
    memory = memory_limit * 3 // 4 - _INTERPRETER_BYTES
    affordable = max(1, min(os.cpu_count() or 1, memory // _BYTES_PER_THREAD))
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "memory_limit": f"{memory}B",
        "temp_directory": str(scratch / "spill"),
        "threads": num_threads or affordable,
    }
    database = duckdb.connect(config=settings)
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


def name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def first_row(database: Database, query: str) -> tuple[Any, ...]:
    """The first row of a result, or an empty tuple."""
    return next(iter(database.execute(query).fetchall()), ())


def column(database: Database, query: str) -> pa.Array:
    """The first column of a result."""
    return database.sql(query).to_arrow_table().column(0).combine_chunks()


def complaint(error: Exception) -> str:
    """DuckDB's message on one line, without its advice on options that our users cannot pass."""
    text = str(error).split("Error: ", 1)[-1]
    for advice in (
        "Possible fixes",
        "Possible Solution",
        "\nLINE ",
        "\n\n",
        "Candidate b",
        "Try increasing",
    ):
        text = text.partition(advice)[0]
    return "; ".join(line.strip(" .!")[:200] for line in text.splitlines() if line.strip()).rstrip(
        ". "
    )
