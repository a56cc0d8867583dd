"""A prepared dataset: each event stored once, as memory-mapped ragged arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from drim_dist.data.options import Split
from drim_dist.errors import InputError
from drim_dist.ragged import Ragged
from drim_dist.storage import Location, Where

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


class DatasetManifest(BaseModel):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    """A hash of the contents: equal for equal events, features and split."""
    split: Split
    time_kind: Literal["timestamp", "number", "order"]
    """`times` holds microseconds since 1970 in UTC, the log's own numbers, or its row order."""
    num_events: int
    num_users: int
    num_items: int


@dataclass(frozen=True)
class Features:
    """Categorical features of users or items: for each, a list of rows of `names`."""

    names: pa.Array
    """Strings of the form `column=value`."""
    rows: Ragged


@dataclass(frozen=True)
class HeldOut:
    """The users who have held-out targets, each with the events that came before."""

    user_rows: np.ndarray
    histories: Ragged
    targets: Ragged

    def mostly_repeats(self, max_users: int = 100_000) -> bool:
        """Whether most targets are in their user's history, so that seen items belong in lists."""
        sample = slice(None, None, len(self.user_rows) // max_users + 1)
        seen, wanted = (
            (lists.owners() << 32) + lists.flat()
            for lists in (self.histories.select(sample), self.targets.select(sample))
        )
        return bool(np.isin(wanted, seen).mean() > 0.5)


class Dataset:
    """The events of user `u` are `item_rows[offsets[u]:offsets[u + 1]]`, oldest first.

    Three positions in `item_rows` divide them. Training ends at `train_ends[u]`, validation
    targets run from `validation_starts[u]` to `test_starts[u]`, and test targets from there on.
    Under the split `none`, training takes every event and so overlaps the validation targets:
    a run that stops on validation must end its training at `validation_starts`.
    """

    def __init__(self, where: Where) -> None:
        self.location = Location(where)
        if not (self.location / MANIFEST).exists():
            raise InputError(f"{where} is not a prepared dataset. Run `drim-dist prepare` first.")
        manifest = (self.location / MANIFEST).read_json()
        if "split" not in manifest:
            raise InputError(f"{where} is not a prepared dataset. Pass the --out of `prepare`.")
        if manifest.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{where} has format {manifest.get('format_version')}, but this version of "
                f"drim-dist reads format {FORMAT_VERSION}. Run `drim-dist prepare` again."
            )
        self.manifest = DatasetManifest(**manifest)
        self.num_users, self.num_items = self.manifest.num_users, self.manifest.num_items
        self.offsets = self._array("offsets")
        self.item_rows = self._array("item_rows")
        self.train_ends = self._array("train_ends")
        self.validation_starts = self._array("validation_starts")
        self.test_starts = self._array("test_starts")

    @cached_property
    def times(self) -> np.ndarray:
        return self._array("times")

    @cached_property
    def user_ids(self) -> pa.Array:
        return self._column("users", "user_id")

    @cached_property
    def item_ids(self) -> pa.Array:
        return self._column("items", "item_id")

    @cached_property
    def profiles(self) -> Features:
        return self._features("users", "profile")

    @cached_property
    def attributes(self) -> Features:
        return self._features("items", "attribute")

    @cached_property
    def item_categories(self) -> np.ndarray:
        """Each item's category, as a row of `attributes.names`, or -1."""
        return self._column("items", "category_row").to_numpy()

    @property
    def histories(self) -> Ragged:
        """Every event of every user."""
        return Ragged.from_offsets(self.item_rows, self.offsets)

    @property
    def training(self) -> Ragged:
        return Ragged(self.item_rows, self.offsets[:-1], self.train_ends)

    @property
    def validation(self) -> HeldOut:
        return self.held_out(self.validation_starts, self.test_starts)

    @property
    def test(self) -> HeldOut:
        return self.held_out(self.test_starts, self.offsets[1:])

    def held_out(self, starts: np.ndarray, ends: np.ndarray) -> HeldOut:
        """Take each user's events from `starts` to `ends` as targets."""
        users = np.flatnonzero(ends > starts)
        histories = Ragged(self.item_rows, self.offsets[users], starts[users])
        return HeldOut(users, histories, Ragged(self.item_rows, starts[users], ends[users]))

    def _array(self, name: str) -> np.ndarray:
        # Copy-on-write, because torch wraps only writable arrays. Nothing writes to them.
        return np.asarray(np.load((self.location / f"{name}.npy").local(), mmap_mode="c"))

    def _column(self, table: str, column: str) -> pa.Array:
        with pq.ParquetFile((self.location / f"{table}.parquet").local()) as file:
            return file.read([column])[column].combine_chunks()

    def _features(self, table: str, kind: str) -> Features:
        lists = self._column(table, f"{kind}_rows")
        rows = Ragged.from_offsets(lists.values.to_numpy(), lists.offsets.to_numpy())
        return Features(self._column(f"{kind}s", "name"), rows)
