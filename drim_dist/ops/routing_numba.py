"""Routing on the CPU: one example at a time, in the cache, with sizes known only at run time.

Threads split the forward pass by example. They split the backward pass by row of the events, so
that no two of them ever add to the same row, however the windows overlap.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy import float32, ndarray
from torch import Tensor

from drim_dist.errors import InputError
from drim_dist.ops import routing_numba_capsules as on_capsules
from drim_dist.ops import routing_numba_votes as on_votes
from drim_dist.ops.routing_numba_votes import GROUP
from drim_dist.ops.routing_reference import Routing, Windows
from drim_dist.ops.simd import CACHE_LINE, LANES, device_function, splat, store
from drim_dist.ops.threads import Parallel, as_arrays, threads_for

BLOCK = 32
"""Threads take examples in turn, this many at a time."""


def route(
    events: Tensor,
    windows: Windows,
    positions: Tensor,
    logits: Tensor,
    gains: Tensor,
    routing: Routing,
) -> tuple[Tensor, Tensor]:
    """See `drim_dist.ops.routing.route`."""
    if not events.is_cpu:
        raise InputError(f"The numba kernel needs the CPU, but the events are on {events.device}.")
    if torch.is_grad_enabled() and any(each.requires_grad for each in (events, positions, gains)):
        return _Route.apply(events, positions, gains, logits, windows, routing)
    tensors = events, positions, gains, logits, windows.ends, windows.lengths, windows.num_active
    capsules, losses, *_ = forward(as_arrays(tensors), routing)
    return torch.from_numpy(capsules), torch.from_numpy(losses)


class _Route(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        *tables, windows, ctx.routing = arguments
        tensors = (*tables, windows.ends, windows.lengths, windows.num_active)
        outputs = forward(as_arrays(tensors), ctx.routing, num_kept=len(windows.ends))
        capsules, losses, *kept = map(torch.from_numpy, outputs)
        ctx.save_for_backward(*tensors, *kept)
        return capsules, losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, odds, sums = as_arrays(ctx.saved_tensors)
        events, (length, dimension), num_interests = inputs[0], inputs[1].shape, inputs[2].shape[1]
        _, wants_positions, wants_gains = ctx.needs_input_grad[:3]
        num_parts = threads_for(len(sums))
        to_events = np.empty_like(events)
        to_positions = np.zeros((num_parts, length * wants_positions, sums.shape[2]), float32)
        to_gains = np.zeros((num_parts, odds.shape[1], length * wants_gains, GROUP), float32)
        given, found = as_arrays(output_gradients), (to_events, to_positions, to_gains)
        _backward(num_parts, (*inputs, odds, sums, *given, *found, *_separator(ctx.routing)))
        positions = torch.from_numpy(to_positions.sum(0)[:, :dimension])
        gains = torch.from_numpy(np.hstack(to_gains.sum(0))[:, :num_interests])
        wanted = positions if wants_positions else None, gains if wants_gains else None
        return torch.from_numpy(to_events), *wanted, None, None, None


def forward(
    inputs: tuple[ndarray, ...], routing: Routing, num_kept: int = 0
) -> tuple[ndarray, ...]:
    """The capsules and losses, then the last round's odds and sums for `num_kept` examples.

    `inputs` are the events, positions, gains and logits, then the three arrays of `Windows`.
    """
    events, _, gains, _, ends, lengths, num_active = inputs
    if not _windows_fit(ends, lengths, num_active, len(events), gains.shape):
        raise InputError("A window lies outside the events, or has too many ages or interests.")
    num_examples, dimension, (length, num_interests) = len(ends), events.shape[1], gains.shape
    num_groups = -(-num_interests // GROUP)
    outputs = (
        np.empty((num_examples, num_interests, dimension), float32),
        np.empty(num_examples, float32),
        np.empty((num_kept, num_groups, length + 2, GROUP), float32),
        np.empty((num_kept, num_groups * GROUP, on_votes.padded_width(dimension)), float32),
    )
    _forward(
        threads_for(num_examples), (*inputs, *outputs, int(routing.rounds), *_separator(routing))
    )
    return outputs


def _separator(routing: Routing) -> tuple[int, float]:
    return on_capsules.SEPARATORS.index(routing.separator), float(routing.temperature)


@njit(no_cpython_wrapper=True)  # type: ignore[call-overload]
def _zeros(num_tables: int, num_rows: int, width: int) -> ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = num_tables * num_rows * width
    flat = np.zeros(size + CACHE_LINE, float32)
    start = -(np.intp(flat.ctypes.data) // 4) % CACHE_LINE
    return flat[start : start + size].reshape((num_tables, num_rows, width))


@njit(no_cpython_wrapper=True)  # type: ignore[call-overload]
def _capsule_scratch(num_groups: int, width: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Three tables of rows, two for the separators, one of squash's factors, and one of ones."""
    rows = _zeros(np.intp(5), num_groups * GROUP, width)
    factors = _zeros(np.intp(2), num_groups + 1, np.intp(LANES))
    for group in range(num_groups):
        store(factors, (1, group, 0), splat(1, LANES))
    return rows[:3], rows[3:], factors[0], factors[1]


@device_function
def _group(table: ndarray, out: ndarray) -> None:
    for age in range(table.shape[0]):
        for k in range(table.shape[1]):
            out[k // GROUP, age, k % GROUP] = table[age, k]


@njit(cache=True, nogil=True)
def _windows_fit(
    ends: ndarray, lengths: ndarray, num_active: ndarray, num_events: int, shape: tuple[int, int]
) -> bool:
    for b in range(len(ends)):
        if not (0 <= lengths[b] <= shape[0] and 1 <= num_active[b] <= shape[1]):
            return False
        if lengths[b] and not lengths[b] <= ends[b] <= num_events:
            return False
    return True


@Parallel
def _forward(part: int, num_parts: int, arguments: Any) -> None:
    events, positions, gain_table, logit_table, ends, lengths, num_active = arguments[:7]
    all_capsules, losses, kept_odds, kept_sums, rounds = arguments[7:12]
    separator = arguments[12:]
    (_, max_groups, num_ages, group), width = kept_odds.shape, kept_sums.shape[2]
    votes = _zeros(np.intp(1), num_ages, width)[0]
    tables = _zeros(5 * max_groups, num_ages, group).reshape((5, max_groups, num_ages, group))
    gains, logits, agreement = tables[0], tables[1], tables[2]
    later_shares, spare_odds = tables[3], tables[4]
    rows, spare, factors, _ = _capsule_scratch(max_groups, width)
    spare_sums, capsules, slopes = rows[0], rows[1], rows[2]
    _group(gain_table, gains)
    _group(logit_table, logits)
    # The first round's shares depend only on the count. `opened` says how many ages are done.
    openings = _zeros(max_groups * GROUP * max_groups, num_ages, group)
    opened = np.zeros(max_groups * GROUP + 1, np.intp)
    for first in range(part * BLOCK, len(ends), num_parts * BLOCK):
        for b in range(first, min(first + BLOCK, len(ends))):
            length, count = lengths[b], num_active[b]
            num_groups = (count + GROUP - 1) // GROUP
            odds = kept_odds[b] if len(kept_odds) else spare_odds
            sums = kept_sums[b] if len(kept_sums) else spare_sums
            on_votes.gather(events, ends[b], positions, np.intp(0), length, votes)
            on_votes.start_agreement(logits, length, count, agreement)
            # The next window's new rows are fetched in slices, behind the arithmetic.
            num_new = min(ends[min(b + 1, len(ends) - 1)] - ends[b], length)
            ahead = (num_new + 2 * rounds - 1) // (2 * rounds)
            last = rounds - 1 if count > 1 else 0
            for turn in range(last + 1):
                on_votes.prefetch(events, ends[b] + 2 * turn * ahead, ahead)
                is_opening = turn == 0 and last > 0
                shares = openings[(count - 1) * max_groups :] if is_opening else later_shares
                if not is_opening or length > opened[count]:
                    on_votes.share_out(agreement, gains, num_groups, length, odds, shares)
                    opened[count] = length if is_opening else opened[count]
                on_votes.sum_votes(shares, num_groups, votes, length, sums)
                on_votes.prefetch(events, ends[b] + (2 * turn + 1) * ahead, ahead)
                on_capsules.find_factors(sums, num_groups, factors)
                if turn < last:
                    on_votes.add_agreement(votes, length, sums, factors, num_groups, agreement)
            on_capsules.squash(sums, factors, num_groups, capsules)
            on_votes.unpad_rows(capsules, count, all_capsules[b])
            losses[b] = 0
            if count > 1 and separator[0] != on_capsules.NONE:
                losses[b] = on_capsules.separate(
                    capsules, count, events.shape[1], separator, spare, slopes, np.bool_(False)
                )


@Parallel
def _backward(part: int, num_parts: int, arguments: Any) -> None:
    events, positions, gain_table, _, ends, lengths, num_active = arguments[:7]
    kept_odds, kept_sums, to_capsules, to_losses = arguments[7:11]
    to_events, all_to_positions, all_to_gains = arguments[11:14]
    separator = arguments[14:]
    to_positions, to_gains = all_to_positions[part], all_to_gains[part]
    (_, max_groups, num_ages, group), width = kept_odds.shape, kept_sums.shape[2]
    votes = _zeros(np.intp(1), num_ages, width)[0]
    gains, dots = _zeros(max_groups, num_ages, group), _zeros(max_groups, num_ages, group)
    shares = _zeros(max_groups, num_ages, group)
    rows, spare, factors, ones = _capsule_scratch(max_groups, width)
    gradients, capsules, slopes = rows[0], rows[1], rows[2]
    _group(gain_table, gains)
    low, high = len(events) * part // num_parts, len(events) * (part + 1) // num_parts
    cleared = low
    for b in range(len(ends)):
        first_age = max(0, ends[b] - high)
        length = min(lengths[b], ends[b] - low) - first_age
        if length <= 0:
            continue
        # Rows are cleared just before their first use, so that they are written in the cache.
        on_votes.clear(to_events[cleared : ends[b] - first_age])
        cleared = max(cleared, ends[b] - first_age)
        count, odds, sums = num_active[b], kept_odds[b], kept_sums[b]
        num_groups = (count + GROUP - 1) // GROUP
        on_votes.pad_rows(to_capsules[b], count, gradients)
        if count > 1 and separator[0] != on_capsules.NONE:
            on_capsules.find_factors(sums, num_groups, factors)
            on_capsules.squash(sums, factors, num_groups, capsules)
            on_capsules.separate(
                capsules, count, events.shape[1], separator, spare, slopes, np.bool_(True)
            )
            on_capsules.add_scaled(gradients, count, to_losses[b], slopes)
        on_capsules.squash_backward(sums, num_groups, factors, gradients)
        on_votes.weigh(odds, gains, num_groups, first_age, length, shares)
        on_votes.add_vote_gradients(
            shares,
            num_groups,
            gradients,
            length,
            to_events,
            ends[b] - 1 - first_age,
            to_positions[first_age:],
        )
        if to_gains.size:
            on_votes.gather(events, ends[b], positions, first_age, length, votes)
            on_votes.add_agreement(votes, length, gradients, ones, num_groups, dots)
            on_votes.add_gain_gradients(odds, dots, num_groups, first_age, length, to_gains)
    on_votes.clear(to_events[cleared:high])
