"""A table held whole by one process, with no Ray or TorchRec."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from drim_dist.ops import bags_numba, bags_reference
from drim_dist.ops.bags_reference import ADAM_DECAYS, Bags
from drim_dist.training.tables import TableSpec


class LocalTable:
    """See `Table`. As in FBGEMM, the rows are updated inside the backward pass."""

    def __init__(self, spec: TableSpec, device: torch.device, fused: bool = True) -> None:
        self.spec = spec
        self.rows = range(spec.num_rows)
        self.ops = bags_numba if fused and device.type == "cpu" else bags_reference
        matrix = (spec.num_rows + 1, spec.dimension)
        moments: dict[str, dict[str, tuple[int, ...]]] = {
            "sgd": {},
            "adagrad": {"squares": matrix[:1]},
            "adam": {"means": matrix, "squares": matrix},
        }
        # NumPy asks for huge pages, which makes random rows of a large table cheaper to reach.
        self.arrays = {
            name: torch.from_numpy(np.zeros(shape, np.float32)).to(device)
            for name, shape in ({"weight": matrix} | moments[spec.optimiser]).items()
        }
        self.rates = torch.zeros(2, device=device)
        self.begin_step(1, spec.learning_rate)

    def __call__(self, bags: Bags) -> Tensor:
        return _LookUp.apply(self.rates.detach().requires_grad_(), self, bags)

    def state(self) -> dict[str, Tensor]:
        return {name: array[:-1] for name, array in self.arrays.items()}

    def begin_step(self, step: int, learning_rate: float) -> None:
        if self.spec.optimiser == "adam":
            learning_rate /= 1 - ADAM_DECAYS[0] ** step
            self.rates[1].fill_(1 / (1 - ADAM_DECAYS[1] ** step))
        self.rates[0].fill_(learning_rate)


class _LookUp(torch.autograd.Function):
    """Its first input needs a gradient only so that autograd calls `backward`."""

    @staticmethod
    def forward(context: Any, _: Tensor, table: LocalTable, bags: Bags) -> Tensor:
        context.table, context.bags = table, bags
        return table.ops.pool(table.arrays["weight"], bags)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[None, None, None]:
        table = context.table
        table.ops.update(table.arrays, context.bags, gradients, table.rates)
        return None, None, None
