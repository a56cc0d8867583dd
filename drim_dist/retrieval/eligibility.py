"""Allow and block lists, and the popular items that stand in for a user with no known item."""

import csv
import os
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from drim_dist.data.ids import IdIndex
from drim_dist.errors import InputError
from drim_dist.progress import say
from drim_dist.ragged import Ragged
from drim_dist.retrieval.filters import first_eligible, make_filters
from drim_dist.retrieval.merge import Candidates
from drim_dist.storage import Location


class Popularity:
    """The allowed items by their number of training events. A score is the share of all events."""

    def __init__(self, counts: np.ndarray, allowed: np.ndarray | None) -> None:
        self.counts, self.allowed = counts, allowed
        self.total = max(1, int(counts.sum()))

    @cached_property
    def ranking(self) -> np.ndarray:
        rows = np.argsort(-self.counts.astype(np.int64), kind="stable")
        return rows if self.allowed is None else rows[self.allowed[rows]]

    def lists(self, excluded: Ragged, top_n: int) -> Candidates:
        rows = first_eligible(self.ranking, make_filters(excluded), top_n)
        shares = (self.counts[rows] / self.total).astype(np.float32)
        return Candidates(rows, shares, np.full_like(rows, -1)).keeping(rows >= 0)


def allowed_items(items: IdIndex, num_items: int, allow: Any, block: Any) -> np.ndarray | None:
    """The mask of items in `allow` and not in `block`. Each is a file, some ids, or None."""
    if allow is None and block is None:
        return None
    allowed = np.full(num_items, allow is None)
    if allow is not None:
        allowed[_known_rows(items, allow, "--allow")] = True
    if block is not None:
        allowed[_known_rows(items, block, "--block")] = False
    if not allowed.any():
        raise InputError(
            f"--allow and --block leave none of the model's {num_items:,} items. "
            "Check that the lists hold item ids as they are in the log."
        )
    return allowed


def _known_rows(items: IdIndex, ids: Any, flag: str) -> np.ndarray:
    if isinstance(ids, str | os.PathLike | Location):
        ids = _read_ids(Location(ids), flag)
    rows = items.rows(ids if isinstance(ids, pa.Array) else list(ids))
    if unknown := int((rows < 0).sum()):
        say(f"{unknown:,} of the {len(rows):,} ids in {flag} are not in the model.")
    return rows[rows >= 0]


def _read_ids(file: Location, flag: str) -> pa.Array | list[str]:
    """The column `item_id` or, where there is none, the only column."""
    try:
        if file.name.endswith(".parquet"):
            table = pq.read_table(file.local())
            return table[_id_column(table.column_names)].combine_chunks()
        lines = list(filter(None, csv.reader(file.read_bytes().decode("utf-8-sig").splitlines())))
        header = lines[0] if lines else ["item_id"]
        column = _id_column(header)
        return [line[column].strip() for line in lines[header[column] == "item_id" :]]
    except (OSError, ValueError, IndexError, csv.Error) as error:
        raise InputError(
            f"{flag} {file} cannot be read: {error}. "
            "Give a file with one id a line, or CSV or Parquet with a column item_id."
        ) from None


def _id_column(names: list[str]) -> int:
    if len(names) > 1 and "item_id" not in names:
        raise ValueError(f"it has {len(names)} columns, and none is item_id")
    return names.index("item_id") if len(names) > 1 else 0
