"""How the training loop sees an embedding table, whether it is local or sharded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor

from drim_dist.ops.bags_reference import Bags

TableOptimiser = Literal["adagrad", "adam", "sgd"]


@dataclass(frozen=True)
class TableSpec:
    name: str
    num_rows: int
    dimension: int
    optimiser: TableOptimiser
    learning_rate: float


class StoredRows(Protocol):
    """As much of a table as a checkpoint needs."""

    spec: TableSpec
    rows: range
    """The rows that this rank holds. It may be empty."""

    def state(self) -> dict[str, Tensor]:
        """Live views of `weight` and the optimiser's moments, each with `len(rows)` rows.

        Row-wise Adagrad keeps `squares` `[rows]`. Adam keeps `means` and `squares` `[rows, D]`.
        """


class Table(StoredRows, Protocol):
    """Rows of vectors that carry their own optimiser. The loop sets their starting values."""

    def __call__(self, bags: Bags) -> Tensor:
        """Each bag's weighted sum of rows, `[R, D]`.

        Every rank calls this together, with the same number of bags. The backward pass sums each
        row's gradients over all bags of all ranks, and updates the touched rows once.
        """

    def begin_step(self, step: int, learning_rate: float) -> None:
        """Set the rate and, for Adam, the step (from 1) of the next update."""


TableFactory = Callable[[TableSpec], Table]
