"""`prepare`: from an event log to a dataset folder that is either whole or absent."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from drim_dist.data import sql
from drim_dist.data.building import Workbench, build
from drim_dist.data.dataset import MANIFEST
from drim_dist.data.options import PrepareOptions
from drim_dist.data.sources import Inputs, find_inputs, identity
from drim_dist.data.writing import FILES
from drim_dist.errors import DrimError
from drim_dist.storage import Location, Where

MARKER = "prepare.json"
ACCOUNT = "account.json"
_SCRATCH = ".scratch"


def prepare(events: Any, out: Where, **settings: Any) -> dict[str, Any]:
    """Turn a log into a dataset in the folder `out`, and return the account of its rows.

    `events` is a file, a folder, a glob, an Arrow table, a pandas or Polars frame, or a list of
    them. `settings` are the fields of `PrepareOptions`. The same call again returns at once.
    """
    options, folder = PrepareOptions.parse(**settings), Location(out)
    given = {"events": events, "items": options.items, "users": options.users}
    inputs = {
        name: find_inputs(each)
        for name, each in given.items()
        if name == "events" or each is not None
    }
    work = {name: identity(each) for name, each in inputs.items()} | options.recipe
    if (folder / MARKER).exists():
        with folder.locked():
            _discard_unfinished(folder)
    with folder.claimed(MARKER, work):
        if not (folder / MANIFEST).exists():
            try:
                _write_dataset(inputs, options, folder)
            except BaseException:
                _discard_unfinished(folder)
                raise
        return (folder / ACCOUNT).read_json()


def _write_dataset(inputs: dict[str, Inputs], options: PrepareOptions, folder: Location) -> None:
    try:
        with (
            _scratch(folder) as scratch,
            sql.connect(scratch, options.memory_limit, options.prepare_threads) as database,
        ):
            manifest, account = build(Workbench(database, scratch, inputs, options), folder)
    except duckdb.OutOfMemoryException as error:
        raise DrimError(
            f"Preparing ran out of room: {sql.complaint(error)}. Raise --memory-limit from "
            f"{options.memory_limit.human_readable(decimal=True)}, or free some disk."
        ) from None
    (folder / ACCOUNT).write_json(account)
    (folder / MANIFEST).write_json(manifest.model_dump())


@contextmanager
def _scratch(folder: Location) -> Iterator[Path]:
    """Room to spill: beside the dataset where it can be, since /tmp is often small or in memory."""
    path = Path(folder.path) / _SCRATCH if folder.is_local else Path(tempfile.mkdtemp())
    path.mkdir(exist_ok=True)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _discard_unfinished(folder: Location) -> None:
    """Remove what a failed or killed `prepare` left, so that it blocks no corrected rerun."""
    if (folder / MANIFEST).exists():
        return
    for child in folder.children():
        if child.name in (*FILES, ACCOUNT, _SCRATCH):
            child.remove()
    (folder / MARKER).remove()
