"""Routing on a GPU: one small program for each example, with its capsules held in registers.

Tiles are `[interests, ages, width]`. Products are plain float32, since K is too small for the
matrix units and their tf32 would cost accuracy. Nothing here waits for the host, so windows
cannot be checked: rows outside the events are masked instead. Overlapping windows add to the
events' gradient atomically, so its last bits may differ from run to run.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from drim_dist.errors import InputError
from drim_dist.ops import routing_reference
from drim_dist.ops.routing_reference import Routing, Windows

EPSILON = tl.constexpr(routing_reference.EPSILON)
MAX_SPREADING_PROGRAMS = 4096
"""Enough to fill the largest GPU. It bounds the partial sums for positions and gains."""


def route(
    events: Tensor,
    windows: Windows,
    positions: Tensor,
    logits: Tensor,
    gains: Tensor,
    routing: Routing,
) -> tuple[Tensor, Tensor]:
    """See `drim_dist.ops.routing.route`."""
    if not (events.is_cuda or triton.knobs.runtime.interpret):
        raise InputError(f"The triton kernel needs CUDA, but the events are on {events.device}.")
    tensors = events, positions, gains, logits, windows.ends, windows.lengths, windows.num_active
    keep = torch.is_grad_enabled() and any(each.requires_grad for each in tensors[:3])
    with torch.cuda.device_of(events):
        return _Route.apply(routing, keep, *(each.contiguous() for each in tensors))


def tiling(length: int, num_interests: int, dimension: int) -> dict[str, int]:
    """The sizes that a kernel is compiled for, chosen so that a tile fits in registers."""
    block_k, block_d = triton.next_power_of_2(num_interests), triton.next_power_of_2(dimension)
    num_warps = min(max(block_d // 128, block_k * block_d // 1024, 1), 16)
    ages = min(max(2048 * num_warps // (block_k * block_d), 1), 8, triton.next_power_of_2(length))
    sizes = {"L": length, "K": num_interests, "D": dimension}
    return sizes | {"BLOCK_L": ages, "BLOCK_K": block_k, "BLOCK_D": block_d, "num_warps": num_warps}


class _Route(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, routing: Routing, keep: bool, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        events, _, gains, _, ends = inputs[:5]
        (num_events, dimension), (length, num_interests) = events.shape, gains.shape
        capsules = events.new_empty(len(ends), num_interests, dimension)
        losses = events.new_empty(len(ends))
        odds = events.new_empty(len(ends) * keep, length, num_interests)
        sums = events.new_empty(len(ends) * keep, num_interests, dimension)
        ctx.sizes = tiling(length, num_interests, dimension)
        ctx.separator = routing.separator, math.sqrt(dimension) / routing.temperature
        outputs = capsules, losses, odds, sums
        settings = num_events, routing.rounds, *ctx.separator
        route_examples[(len(ends),)](*inputs, *outputs, *settings, KEEP=keep, **ctx.sizes)
        ctx.save_for_backward(*inputs, odds, sums)
        return capsules, losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        events, positions, gains, _, ends, lengths, num_active, odds, sums = ctx.saved_tensors
        to_sums = torch.empty_like(sums)
        given = [each.contiguous() for each in output_gradients]
        unsquash[(len(ends),)](sums, num_active, *given, to_sums, *ctx.separator, **ctx.sizes)

        num_blocks = triton.cdiv(len(gains), ctx.sizes["BLOCK_L"])
        run = max(4, triton.cdiv(len(ends) * num_blocks, MAX_SPREADING_PROGRAMS))
        num_runs = triton.cdiv(len(ends), run)
        wants_positions, wants_gains = ctx.needs_input_grad[3:5]
        to_events = torch.zeros_like(events)
        to_positions = events.new_empty(num_runs * wants_positions, *positions.shape)
        to_gains = events.new_empty(num_runs * wants_gains, *gains.shape)
        spread_gradients[num_runs, num_blocks](
            *(events, positions, gains, ends, lengths, odds, to_sums),
            *(to_events, to_positions, to_gains, len(events), len(ends), run),
            POSITIONS=wants_positions,
            GAINS=wants_gains,
            **ctx.sizes,
        )
        to_tables = (
            to_positions.sum(0) if wants_positions else None,
            to_gains.sum(0) if wants_gains else None,
        )
        return None, None, to_events, *to_tables, None, None, None, None


@triton.jit
def _load_by_interest(rows: tl.tensor, used: tl.tensor, k: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """A `[interests, ages, 1]` tile of a table with K numbers for each age.

    Triton lays a tile out across threads to suit its loads. One load would spread the interests
    and ages, and leave each thread whole rows of votes. Loads smaller than a warp have no say.
    """
    tile = tl.zeros((k.shape[0], rows.shape[1], 1), tl.float32)
    for j in tl.static_range(K):
        tile = tl.where(k == j, tl.load(rows + j, used, 0.0), tile)
    return tile


@triton.jit
def _squash(sums: tl.tensor) -> tl.tensor:
    squares = tl.sum(sums * sums, 2, keep_dims=True)
    return sums * (tl.sqrt(squares + EPSILON) / (1 + squares))


@triton.jit
def _softmax(scores: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    masses = tl.exp(scores - tl.max(scores, AXIS, keep_dims=True))
    return masses * (1 / tl.sum(masses, AXIS, keep_dims=True))


@triton.jit
def _div(units: tl.tensor, active: tl.tensor, count: tl.tensor) -> tuple:
    others = tl.where(active, tl.sum(units, 0, keep_dims=True) - units, 0.0)
    share = 1 / tl.maximum(count * (count - 1), 1)
    return tl.sum(units * others) * share, others * (2 * share)


@triton.jit
def _entropy(
    units: tl.tensor, active: tl.tensor, inside: tl.tensor, count: tl.tensor, sharpness: tl.tensor
) -> tuple:
    spreads = tl.where(active, _softmax(tl.where(inside, units * sharpness, -math.inf), 2), 0.0)
    centre = tl.sum(spreads, 0, keep_dims=True) / count
    surprises = tl.log(centre + EPSILON) - tl.log(spreads + EPSILON)
    slopes = surprises + centre / (centre + EPSILON) - spreads / (spreads + EPSILON)
    slopes = spreads * (slopes - tl.sum(spreads * slopes, 2, keep_dims=True))
    return tl.sum(spreads * surprises) / count, slopes * (sharpness / count)


@triton.jit
def _separate(
    capsules: tl.tensor,
    count: tl.tensor,
    SEPARATOR: tl.constexpr,
    sharpness: tl.tensor,
    D: tl.constexpr,
) -> tuple:
    """One example's diversity loss and its gradient. The compiler drops whichever is not used."""
    k = tl.arange(0, capsules.shape[0])[:, None, None]
    if SEPARATOR == "none":
        loss, slopes = 0.0, tl.zeros_like(capsules)
    elif SEPARATOR == "mean":
        gaps = tl.where(k < count, capsules - tl.sum(capsules, 0, keep_dims=True) / count, 0.0)
        loss, slopes = -tl.sum(gaps * gaps) / count, gaps * (-2 / count)
    else:
        inverse = tl.rsqrt(tl.sum(capsules * capsules, 2, keep_dims=True) + EPSILON)
        units = capsules * inverse
        if SEPARATOR == "div":
            loss, slopes = _div(units, k < count, count)
        else:
            inside = tl.arange(0, capsules.shape[2])[None, None, :] < D
            loss, slopes = _entropy(units, k < count, inside, count, sharpness)
        slopes = inverse * (slopes - units * tl.sum(units * slopes, 2, keep_dims=True))
    return loss, slopes


@triton.jit(do_not_specialize=["num_events", "rounds"])
def route_examples(
    events: tl.tensor,
    positions: tl.tensor,
    gains: tl.tensor,
    logits: tl.tensor,
    ends: tl.tensor,
    lengths: tl.tensor,
    num_active: tl.tensor,
    all_capsules: tl.tensor,
    losses: tl.tensor,
    kept_odds: tl.tensor,
    kept_sums: tl.tensor,
    num_events: tl.tensor,
    rounds: tl.tensor,
    SEPARATOR: tl.constexpr,
    sharpness: tl.tensor,
    KEEP: tl.constexpr,
    L: tl.constexpr,
    K: tl.constexpr,
    D: tl.constexpr,
    BLOCK_L: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The forward pass of one example.

    An age's agreement is its logits plus its vote times the sum of the earlier rounds' capsules,
    so each round streams the window through in blocks and keeps nothing by age.
    """
    b = tl.program_id(0).to(tl.int64)
    end, count = tl.load(ends + b), tl.load(num_active + b).to(tl.int32)
    length = tl.minimum(tl.minimum(tl.load(lengths + b), end), L).to(tl.int32)
    length = tl.where(end <= num_events, length, 0)
    newest = events + (end - 1) * D
    k, d = tl.arange(0, BLOCK_K)[:, None, None], tl.arange(0, BLOCK_D)[None, None, :]
    earlier = tl.zeros((BLOCK_K, 1, BLOCK_D), tl.float32)
    sums, turn = tl.zeros_like(earlier), 0
    while turn < rounds:
        earlier += _squash(sums)
        sums, first = tl.zeros_like(earlier), 0
        turn += 1
        while first < length:
            ages = first + tl.arange(0, BLOCK_L)[None, :, None]
            by_width, by_interest = (ages < length) & (d < D), (ages < length) & (k < K)
            votes = tl.load(newest - ages * D + d, by_width, 0.0)
            votes += tl.load(positions + ages * D + d, by_width, 0.0)
            agreement = _load_by_interest(logits + ages * K, ages < length, k, K)
            if turn > 1:
                agreement += tl.sum(votes * earlier, 2, keep_dims=True)
            odds = _softmax(tl.where(k < count, agreement, -math.inf), 0)
            if KEEP:
                tl.store(kept_odds + (b * L + ages) * K + k, odds, by_interest & (turn == rounds))
            shares = odds * _load_by_interest(gains + ages * K, ages < length, k, K)
            sums += tl.sum(shares * votes, 1, keep_dims=True)
            first += BLOCK_L
    capsules, at, inside = _squash(sums), (b * K + k) * D + d, (k < K) & (d < D)
    tl.store(all_capsules + at, capsules, inside)
    tl.store(losses + b, _separate(capsules, count, SEPARATOR, sharpness, D)[0])
    if KEEP:
        tl.store(kept_sums + at, sums, inside)


@triton.jit
def unsquash(
    kept_sums: tl.tensor,
    num_active: tl.tensor,
    to_capsules: tl.tensor,
    to_losses: tl.tensor,
    to_sums: tl.tensor,
    SEPARATOR: tl.constexpr,
    sharpness: tl.tensor,
    L: tl.constexpr,
    K: tl.constexpr,
    D: tl.constexpr,
    BLOCK_L: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The backward pass of one example, through its separator and squash."""
    b = tl.program_id(0).to(tl.int64)
    count = tl.load(num_active + b).to(tl.int32)
    k, d = tl.arange(0, BLOCK_K)[:, None, None], tl.arange(0, BLOCK_D)[None, None, :]
    at, inside = (b * K + k) * D + d, (k < K) & (d < D)
    sums = tl.load(kept_sums + at, inside, 0.0)
    squares = tl.sum(sums * sums, 2, keep_dims=True)
    factor = tl.sqrt(squares + EPSILON) / (1 + squares)
    slopes = _separate(sums * factor, count, SEPARATOR, sharpness, D)[1]
    given = tl.load(to_capsules + at, inside & (k < count), 0.0) + tl.load(to_losses + b) * slopes
    along = tl.sum(sums * given, 2, keep_dims=True) * (1 / (squares + EPSILON) - 2 / (1 + squares))
    tl.store(to_sums + at, factor * (given + along * sums), inside)


@triton.jit(do_not_specialize=["num_events", "num_examples", "run"])
def spread_gradients(
    events: tl.tensor,
    positions: tl.tensor,
    gains: tl.tensor,
    ends: tl.tensor,
    lengths: tl.tensor,
    kept_odds: tl.tensor,
    to_sums: tl.tensor,
    to_events: tl.tensor,
    to_positions: tl.tensor,
    to_gains: tl.tensor,
    num_events: tl.tensor,
    num_examples: tl.tensor,
    run: tl.tensor,
    POSITIONS: tl.constexpr,
    GAINS: tl.constexpr,
    L: tl.constexpr,
    K: tl.constexpr,
    D: tl.constexpr,
    BLOCK_L: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The backward pass through the last round's sums, for one block of ages of `run` examples.

    Every example shares the positions and gains, so their gradients add up in registers, and each
    program writes its own partial sum.
    """
    part, first = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK_L
    ages = first + tl.arange(0, BLOCK_L)[None, :, None]
    k, d = tl.arange(0, BLOCK_K)[:, None, None], tl.arange(0, BLOCK_D)[None, None, :]
    by_width, by_interest = (ages < L) & (d < D), (ages < L) & (k < K)
    position = tl.load(positions + ages * D + d, by_width, 0.0)
    gain = _load_by_interest(gains + ages * K, ages < L, k, K)
    to_position, to_gain = tl.zeros_like(position), tl.zeros_like(gain)
    b = part * run
    while b < tl.minimum((part + 1) * run, num_examples):
        end = tl.load(ends + b)
        length = tl.minimum(tl.load(lengths + b), end).to(tl.int32)
        if (first < length) & (end <= num_events):
            used, at = ages < length, (end - 1) * D + (d - ages * D)
            odds = _load_by_interest(kept_odds + (b * L + ages) * K, used & (ages < L), k, K)
            to_sum = tl.load(to_sums + (b * K + k) * D + d, (k < K) & (d < D), 0.0)
            to_votes = tl.sum(odds * gain * to_sum, 0, keep_dims=True)
            tl.atomic_add(to_events + at, to_votes, by_width & used, sem="relaxed")
            if POSITIONS:
                to_position += to_votes
            if GAINS:
                votes = tl.load(events + at, by_width & used, 0.0) + position
                to_gain += odds * tl.sum(votes * to_sum, 2, keep_dims=True)
        b += 1
    if POSITIONS:
        tl.store(to_positions + (part * L + ages) * D + d, to_position, by_width)
    if GAINS:
        tl.store(to_gains + (part * L + ages) * K + k, to_gain, by_interest)
