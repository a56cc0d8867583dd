"""Writes the files that `Dataset` reads, and fingerprints what they hold."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from drim_dist.data.dataset import Features
from drim_dist.data.events import DTYPES, Events
from drim_dist.data.ids import labels
from drim_dist.data.splits import Cuts
from drim_dist.storage import Location

FILES = (
    *(f"{name}.npy" for name in ("item_rows", "times", "offsets", *Cuts._fields)),
    *(f"{name}.parquet" for name in ("users", "items", "profiles", "attributes")),
)


class DatasetWriter:
    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._digest = hashlib.sha256()

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()[:32]

    def write_events(self, events: Events, cuts: Cuts) -> None:
        for name, column in {"item_rows": "items", "times": "times"}.items():
            self._write_array(name, DTYPES[column], len(events), events.column(column))
        offsets = events.offsets
        self._write_array("offsets", np.int64, len(offsets), [offsets])
        for name, positions in cuts._asdict().items():
            self._write_array(name, np.int64, len(positions), [offsets[:-1] + positions])

    def write_owners(
        self, noun: str, ids: pa.Array, kind: str, features: Features, **others: np.ndarray
    ) -> None:
        """Write the users or the items, and the names of their features."""
        offsets = np.concatenate([[0], features.rows.lengths.cumsum()]).astype(np.int32)
        rows = features.rows.flat()
        columns = {f"{noun}_id": ids, f"{kind}_rows": pa.ListArray.from_arrays(offsets, rows)}
        tables = {noun: columns | others, kind: {"name": features.names}}
        for name, table in tables.items():
            with (self.folder / f"{name}s.parquet").writing() as path:
                pq.write_table(pa.table(table), path)
        for array in (offsets, rows, *others.values()):
            self._digest.update(array.tobytes())
        for texts in (labels(ids), features.names):
            for start in range(0, len(texts), 100_000):
                self._digest.update(repr(texts[start : start + 100_000].to_pylist()).encode())

    def _write_array(self, name: str, dtype: type, size: int, chunks: Iterable[np.ndarray]) -> None:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (size,)}
        with (self.folder / f"{name}.npy").writing() as path, path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for chunk in chunks:
                content = np.ascontiguousarray(chunk, dtype).data
                self._digest.update(content)
                file.write(content)
