"""The rules that look at a user's or an item's events together."""

from collections.abc import Iterator

import numpy as np

from drim_dist.data.events import Chunk, Events
from drim_dist.errors import InputError

MAX_ROUNDS = 1_000
"""Each round of the minimum count reads the whole log. Real logs settle in a few dozen."""


def without_runs(events: Events) -> Iterator[Chunk]:
    """The first of each unbroken run of a user's events on one item."""
    user = item = -1
    for chunk in events.chunks():
        changes = np.diff(chunk.users, prepend=user) | np.diff(chunk.items, prepend=item)
        yield chunk.where(changes != 0)
        user, item = chunk.users[-1], chunk.items[-1]


def latest(events: Events, limit: int) -> Iterator[Chunk]:
    """Each user's last `limit` events."""
    firsts, start = events.offsets[1:] - min(limit, len(events)), 0
    for chunk in events.chunks():
        yield chunk.where(np.arange(start, start + len(chunk.users)) >= firsts[chunk.users])
        start += len(chunk.users)


def frequent(events: Events, min_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the largest sets of users and items that have `min_count` events with each other."""
    user_counts, item_counts = events.user_counts.copy(), events.item_counts.copy()
    live_users, live_items = user_counts > 0, item_counts > 0
    for _ in range(MAX_ROUNDS):
        next_users, next_items = user_counts >= min_count, item_counts >= min_count
        if np.array_equal(next_users, live_users) and np.array_equal(next_items, live_items):
            return live_users, live_items
        for users, items in zip(events.column("users"), events.column("items"), strict=True):
            out = np.flatnonzero(~(next_users.take(users) & next_items.take(items)))
            out = out[live_users[users[out]] & live_items[items[out]]]
            np.subtract.at(user_counts, users[out], 1)
            np.subtract.at(item_counts, items[out], 1)
        live_users, live_items = next_users, next_items
    raise InputError(
        f"--min-count {min_count} is still dropping users and items after {MAX_ROUNDS:,} rounds, "
        "which is the limit. Pass a lower --min-count."
    )


def renumbered(events: Events, user_rows: np.ndarray, item_rows: np.ndarray) -> Iterator[Chunk]:
    """The events under new rows, without those whose user or item has the row -1."""
    for users, items, times in events.chunks():
        chunk = Chunk(user_rows.take(users), item_rows.take(items), times)
        yield chunk.where((chunk.users >= 0) & (chunk.items >= 0))
