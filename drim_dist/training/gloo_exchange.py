"""The reduce-scatter that ends a row-wise look-up, made of gloo's direct messages.

gloo's own reduce-scatter is an all-reduce of a copy, which sends every sum to every rank.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class ReduceScatter(torch.autograd.Function):
    """From each rank's part of all ranks' sums `[S × R, D]` to this rank's whole sums `[R, D]`."""

    @staticmethod
    def forward(context: Any, parts: Tensor) -> Tensor:
        outgoing = parts.unflatten(0, (dist.get_world_size(), -1))
        incoming = [torch.empty_like(each) for each in outgoing]
        _swap(outgoing.unbind(), incoming)
        incoming[dist.get_rank()] = outgoing[dist.get_rank()]
        return sum(incoming[1:], incoming[0])

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> Tensor:
        gathered = gradients.new_empty(dist.get_world_size(), *gradients.shape)
        own = gathered[dist.get_rank()].copy_(gradients)
        _swap([own] * len(gathered), gathered.unbind())
        return gathered.flatten(0, 1)


def _swap(outgoing: Sequence[Tensor], incoming: Sequence[Tensor]) -> None:
    """Send `outgoing[r]` to each other rank r, and receive `incoming[r]` from it."""
    others = [rank for rank in range(dist.get_world_size()) if rank != dist.get_rank()]
    transfers = [dist.irecv(incoming[rank], rank) for rank in others]
    transfers += [dist.isend(outgoing[rank], rank) for rank in others]
    for transfer in transfers:
        assert transfer is not None
        transfer.wait()
