"""Copies of the weights that training keeps beside the live ones: their average, and the best."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor

from drim_dist.training.tables import Table, TableSpec

_SWAP_BLOCK = 1 << 16


@dataclass
class TableState:
    """A table's own state and the copies of its weights, as a checkpoint takes them."""

    spec: TableSpec
    rows: range
    tensors: dict[str, Tensor]

    def state(self) -> dict[str, Tensor]:
        return self.tensors


class Weights:
    """Each rank copies only its own rows, so nothing here needs the other ranks."""

    def __init__(
        self, dense: dict[str, Tensor], tables: dict[str, Table], averaged: bool, best: bool
    ) -> None:
        self.dense = dict(dense)
        self.tables = {
            name: TableState(table.spec, table.rows, dict(table.state()))
            for name, table in tables.items()
        }
        self._groups = [self.dense, *(table.tensors for table in self.tables.values())]
        self._shown = "average" if averaged else "weight"
        for group in self._groups:
            for name in ["average"] * averaged + ["best"] * best:
                group[name] = group["weight"].clone()

    def average(self, share: float) -> None:
        """Move the average this share of the way to the live weights."""
        for group in self._groups:
            group["average"].lerp_(group["weight"], share)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the average in the live weights' place for a while."""
        self._swap()
        yield
        self._swap()

    def keep_as_best(self) -> None:
        for group in self._groups:
            group["best"].copy_(group[self._shown])

    def settle(self) -> None:
        """Make the weights that are to be saved the live ones, and free the copies."""
        for group in self._groups:
            group["weight"].copy_(group.get("best", group[self._shown]))
            group.pop("best", None)
            group.pop("average", None)

    def _swap(self) -> None:
        for group in self._groups:
            if "average" in group:
                blocks = (group[name].split(_SWAP_BLOCK) for name in ("weight", "average"))
                for live, average in zip(*blocks, strict=True):
                    held = live.clone()
                    live.copy_(average)
                    average.copy_(held)
