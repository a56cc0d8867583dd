"""The fused routing op: all rounds, squash and the diversity loss in one call."""

from typing import Literal

from torch import Tensor

from drim_dist.ops import routing_reference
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
    """
    return routing_reference.route(events, windows, positions, logits, gains, routing)
