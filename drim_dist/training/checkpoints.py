"""Checkpoints that any number of ranks can resume from."""

import time
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from drim_dist.progress import say
from drim_dist.storage import Location
from drim_dist.training.tables import StoredRows
from drim_dist.training.world import World

_RECEIPT = "receipt.json"


class Checkpoints:
    """The two newest states of a run. All ranks call each method together.

    A checkpoint counts once its receipt, written last, holds a true checksum for every file.
    """

    def __init__(self, folder: Location, world: World, minutes: float = 10) -> None:
        self._folder = folder
        self._world = world
        self._seconds = 60 * minutes
        self._saved_at = time.monotonic()
        self._last_good: str | None = None

    def due(self) -> bool:
        """Whether `minutes` have passed since the last save, by the first rank's clock."""
        return self._world.gather(time.monotonic() - self._saved_at >= self._seconds)[0]

    def save(
        self,
        step: int,
        dense: dict[str, Tensor],
        tables: Mapping[str, StoredRows],
        progress: dict[str, Any],
    ) -> None:
        """Store the replicated `dense` tensors, every rank's rows, and the JSON `progress`."""
        from drim_dist.training import checkpoint_files

        # A serial number leads the name, so that saving a step twice overwrites nothing.
        older = self._names()
        serial = int(older[0].partition("-")[0]) + 1 if older else 1
        checkpoint = self._folder / f"{serial:06d}-step-{step}"
        written = checkpoint_files.write(checkpoint, self._world, dense, tables)
        files = {name: sha for each in self._world.gather(written) for name, sha in each.items()}
        if self._world.leads:
            (checkpoint / _RECEIPT).write_json({"files": files, "progress": progress})
            for name in set(older) - {self._last_good}:
                (self._folder / name).remove()
        self._world.barrier()
        self._last_good, self._saved_at = checkpoint.name, time.monotonic()

    def restore(
        self, dense: dict[str, Tensor], tables: Mapping[str, StoredRows]
    ) -> dict[str, Any] | None:
        """Load the newest sound checkpoint in place, and return its progress.

        Where there is none, change nothing and return None.
        """
        for name in self._names():
            checkpoint = self._folder / name
            receipts = self._world.gather(self._checked_receipt(checkpoint))
            if all(receipts) and receipts[0]:
                from drim_dist.training import checkpoint_files

                checkpoint_files.read(checkpoint, self._world, dense, tables)
                self._last_good = name
                return receipts[0]["progress"]
            if self._world.leads:
                say(f"Passing over the checkpoint {checkpoint}: it is unfinished or damaged.")
        return None

    def clear(self) -> None:
        self._world.barrier()
        if self._world.leads:
            self._folder.remove()
        self._world.barrier()

    def _names(self) -> list[str]:
        """Newest first, as the first rank lists them."""
        found = self._folder.children() if self._world.leads else []
        names = [each.name for each in found if each.name.partition("-step-")[0].isdigit()]
        return self._world.gather(names[::-1])[0]

    def _checked_receipt(self, checkpoint: Location) -> dict[str, Any] | None:
        """The receipt, if this rank's share of the files matches it."""
        try:
            receipt = (checkpoint / _RECEIPT).read_json()
            share = list(receipt["files"].items())[self._world.rank :: self._world.size]
            sound = all((checkpoint / name).checksum() == sha for name, sha in share)
        except (FileNotFoundError, ValueError, KeyError):
            return None
        return receipt if sound else None
