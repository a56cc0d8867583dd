"""Events sorted by user and time, kept on disk and visited a chunk at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

CHUNK_SIZE = 1 << 18
DTYPES = {"users": np.int32, "items": np.int32, "times": np.int64}


class Chunk(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    times: np.ndarray

    def where(self, keep: np.ndarray) -> "Chunk":
        return Chunk(*(each[keep] for each in self))


class Events:
    """The files are read, not mapped, so that memory does not grow with the log."""

    def __init__(
        self, scratch: Path, num_users: int, num_items: int, chunks: Iterable[Chunk]
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.user_counts = np.zeros(num_users, np.int64)
        self.item_counts = np.zeros(num_items, np.int64)
        with ExitStack() as stack:
            files = [stack.enter_context((self.folder / name).open("wb")) for name in DTYPES]
            for chunk in chunks:
                np.add.at(self.user_counts, chunk.users, 1)
                np.add.at(self.item_counts, chunk.items, 1)
                for file, values, dtype in zip(files, chunk, DTYPES.values(), strict=True):
                    file.write(np.ascontiguousarray(values, dtype).data)

    def __len__(self) -> int:
        return int(self.user_counts.sum())

    @property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], self.user_counts.cumsum()])

    def column(self, name: str) -> Iterator[np.ndarray]:
        with (self.folder / name).open("rb") as file:
            while len(values := np.fromfile(file, DTYPES[name], CHUNK_SIZE)):
                yield values

    def chunks(self) -> Iterator[Chunk]:
        return map(Chunk, *map(self.column, DTYPES))

    def replaced(self, chunks: Iterable[Chunk], sizes: tuple[int, int] | None = None) -> Self:
        """Other events made from these, whose files are then deleted."""
        num_users, num_items = sizes or (len(self.user_counts), len(self.item_counts))
        events = type(self)(self.folder.parent, num_users, num_items, chunks)
        for name in DTYPES:
            (self.folder / name).unlink()
        return events
