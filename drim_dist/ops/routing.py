"""The fused routing op: all rounds, squash and the diversity loss in one call."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal

import torch
from torch import Tensor

from drim_dist.errors import InputError
from drim_dist.ops.routing_reference import Routing, Windows

Backend = Literal["auto", "reference", "numba", "triton"]


def route(
    events: Tensor,
    windows: Windows,
    positions: Tensor,
    logits: Tensor,
    gains: Tensor,
    routing: Routing,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """Route each window of `events` `[T, D]` into K capsules.

    An event's age is 0 for the newest in its window. Its vote is its row plus `positions[age]`
    (`[L, D]`), its routing starts from `logits[age]` (`[L, K]`), and `gains[age]` (`[L, K]`)
    scales its part in each capsule's sum. Gradients reach `events`, `positions` and `gains`,
    through the last round only.

    Returns the capsules `[B, K, D]`, which are zero where inactive, and the diversity loss `[B]`.
    `auto` takes Numba on the CPU and Triton on CUDA. A back end named here never falls back.
    """
    if routing.rounds < 1:
        raise InputError(f"Routing needs at least one round, but got {routing.rounds}.")
    if backend == "auto":
        backend = "triton" if events.is_cuda else "numba"
    if backend != "reference":
        _check_layout(events, windows, positions, logits, gains)
    return _load(backend).route(events, windows, positions, logits, gains, routing)


@cache
def _load(backend: Backend) -> ModuleType:
    try:
        return import_module(f"drim_dist.ops.routing_{backend}")
    except ImportError as error:
        raise InputError(
            f"The {backend} routing kernel cannot be loaded: {error}. "
            "Run `drim-dist doctor` for the remedy, or pass --set kernels=reference."
        ) from error


def _check_layout(
    events: Tensor, windows: Windows, positions: Tensor, logits: Tensor, gains: Tensor
) -> None:
    """Kernels read raw memory, so they must not be given other types or shapes."""
    (num_events, dimension), (length, num_interests) = events.shape, logits.shape
    by_example = (len(windows.ends),)
    for name, tensor, dtype, shape in (
        ("events", events, torch.float32, (num_events, dimension)),
        ("positions", positions, torch.float32, (length, dimension)),
        ("logits", logits, torch.float32, (length, num_interests)),
        ("gains", gains, torch.float32, (length, num_interests)),
        ("ends", windows.ends, torch.int64, by_example),
        ("lengths", windows.lengths, torch.int64, by_example),
        ("num_active", windows.num_active, torch.int64, by_example),
    ):
        if tensor.dtype != dtype or tensor.shape != shape:
            raise InputError(
                f"Routing needs {name} as {dtype} {list(shape)}, "
                f"but got {tensor.dtype} {list(tensor.shape)}."
            )
