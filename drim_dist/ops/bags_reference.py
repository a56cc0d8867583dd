"""Weighted bags of table rows, and the update of the rows that they touch, in plain PyTorch.

No shape here depends on a value, so on a GPU nothing waits for the host and a CUDA graph can
hold it all. For that, a table ends in one spare row, which takes the updates of empty places.
"""

from typing import NamedTuple

import torch
from torch import Tensor

OPTIMISER_EPSILON = 1e-8
ADAM_DECAYS = (0.9, 0.999)


class Bags(NamedTuple):
    """R bags of up to W table rows. A place with weight 0 is empty, and its row is untouched."""

    rows: Tensor
    """int32 `[R, W]`."""
    weights: Tensor
    """float32 `[R, W]`."""

    def to(self, device: torch.device) -> "Bags":
        return Bags(self.rows.to(device), self.weights.to(device))


def select(bags: Bags, which: Tensor, used: Tensor) -> Bags:
    """The bags numbered `which`, emptied where `used` is false."""
    weights = bags.weights.index_select(0, which) * used[:, None]
    return Bags(bags.rows.index_select(0, which), weights)


def pool(table: Tensor, bags: Bags) -> Tensor:
    """Each bag's weighted sum, `[R, D]`."""
    return torch.nn.functional.embedding_bag(
        bags.rows, table, per_sample_weights=bags.weights, mode="sum"
    )


def update(state: dict[str, Tensor], bags: Bags, gradients: Tensor, rates: Tensor) -> None:
    """Take one optimiser step on each touched row, from the bags' `gradients` `[R, D]`.

    The moments in `state` say which optimiser it is. `rates` holds the learning rate, and the
    factor that corrects the bias of Adam's squares.
    """
    rows, steps = _sum_by_row(bags, gradients, spare=len(state["weight"]) - 1)
    if "means" in state:
        means = state["means"][rows].lerp_(steps, 1 - ADAM_DECAYS[0])
        squares = state["squares"][rows].lerp_(steps.square(), 1 - ADAM_DECAYS[1])
        state["means"].index_copy_(0, rows, means)
        state["squares"].index_copy_(0, rows, squares)
        steps = means / ((squares * rates[1]).sqrt() + OPTIMISER_EPSILON)
    elif "squares" in state:
        squares = state["squares"][rows] + steps.square().mean(1)
        state["squares"].index_copy_(0, rows, squares)
        steps = steps / (squares.sqrt() + OPTIMISER_EPSILON)[:, None]
    state["weight"].index_copy_(0, rows, state["weight"][rows] - rates[0] * steps)


def _sum_by_row(bags: Bags, gradients: Tensor, spare: int) -> tuple[Tensor, Tensor]:
    """The distinct rows and their summed gradients, padded with the spare row and zeros."""
    rows, order = torch.where(bags.weights != 0, bags.rows, spare).flatten().sort()
    slots = (rows != rows.roll(1)).cumsum(0)
    slots = slots - slots[0]
    parts = gradients[order // bags.rows.shape[1]] * bags.weights.flatten()[order, None]
    distinct = torch.full_like(slots, spare).scatter_(0, slots, rows.long())
    return distinct, torch.zeros_like(parts).index_add_(0, slots, parts)
