"""Shop logs of any size, with planted tastes that a model should find."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from drim_dist.errors import InputError
from drim_dist.storage import Location, Where

START = np.datetime64("2024-01-01", "s")
SPAN_SECONDS = 56 * 86_400
NUM_PHASES = 8
"""In each phase of the log, a user leans towards one of their tastes."""
NUM_SEGMENTS = 8
EVENTS_PER_SLICE = 1_000_000

LEANING_SHARE = 0.3
STRAY_SHARE = 0.05
LONG_TAIL_SHARE = 0.4
"""The share of events spread evenly over a category, which keeps rare items above a min count."""

EVENTS = pa.schema({"user_id": pa.int64(), "item_id": pa.int64(), "timestamp": pa.timestamp("s")})


@dataclass(frozen=True)
class Shop:
    """What is planted. Category `c` holds `shelves[bounds[c]:bounds[c + 1]]`, best seller first."""

    shelves: np.ndarray
    bounds: np.ndarray
    tastes: np.ndarray
    """For each user, a few distinct categories."""

    @property
    def num_categories(self) -> int:
        return len(self.bounds) - 1


def generate_log(
    out: Where,
    num_users: int = 2_000,
    num_items: int = 1_000,
    *,
    mean_length: int | None = None,
    num_tastes: int = 3,
    num_categories: int | None = None,
    seed: int = 0,
) -> dict[str, int]:
    """Write events.parquet (in time order), users.parquet and items.parquet into `out`.

    Memory grows with the users and items, and not with the events. Histories average 50 events,
    or fewer in a small catalogue, where users would run out of items to their taste.
    """
    mean_length = mean_length or min(50, max(20, num_items // 40))
    num_categories = num_categories or max(num_tastes, round(num_items**0.5 / 2))
    if min(num_users, mean_length, num_tastes) < 1 or not num_tastes <= num_categories <= num_items:
        raise InputError(
            f"Cannot give {num_users} users {mean_length} events and {num_tastes} tastes each, "
            f"among {num_categories} categories of {num_items} items. Every count must be "
            "positive, with tastes <= categories <= items."
        )
    folder, rng = Location(out), np.random.default_rng(seed)
    bounds = np.arange(num_categories + 1) * num_items // num_categories
    tastes = _tastes(num_users, num_tastes, num_categories, rng)
    shop = Shop(rng.permutation(num_items), bounds, tastes)
    lengths = _lengths(num_users, mean_length, rng)
    for name, table in {"users": _users(shop, rng), "items": _items(shop, rng)}.items():
        with (folder / f"{name}.parquet").writing() as path:
            pq.write_table(table, path)
    with (folder / "events.parquet").writing() as path, pq.ParquetWriter(path, EVENTS) as file:
        for events in _events(shop, lengths, rng):
            file.write_table(events, row_group_size=250_000)
    return {"events": int(lengths.sum()), "users": num_users, "items": num_items}


def _tastes(
    num_users: int, num_tastes: int, num_categories: int, rng: np.random.Generator
) -> np.ndarray:
    # Steps round the circle of categories that add up to less than a turn never land twice.
    steps = rng.integers(1, num_categories // num_tastes + 1, (num_users, num_tastes))
    steps[:, 0] = rng.integers(num_categories, size=num_users)
    return (steps.cumsum(axis=1) % num_categories).astype(np.int32)


def _lengths(num_users: int, mean_length: int, rng: np.random.Generator) -> np.ndarray:
    shortest = min(mean_length, max(5, mean_length // 5))
    spread = rng.lognormal(0, 0.8, num_users)
    return shortest + np.rint(spread / spread.mean() * (mean_length - shortest)).astype(np.int64)


def _events(shop: Shop, lengths: np.ndarray, rng: np.random.Generator) -> Iterator[pa.Table]:
    """The log, one slice of time after another."""
    slices_per_phase = int(lengths.sum()) // (NUM_PHASES * EVENTS_PER_SLICE) + 1
    num_slices = NUM_PHASES * slices_per_phase
    seconds = SPAN_SECONDS // num_slices
    num_users, num_tastes = shop.tastes.shape
    for index in range(num_slices):
        if index % slices_per_phase == 0:
            leanings = rng.integers(num_tastes, size=(num_users,))
        counts = rng.binomial(lengths, 1 / (num_slices - index))
        lengths = lengths - counts
        users = rng.permutation(np.repeat(np.arange(num_users), counts))
        items = _choose_items(shop, users, leanings, rng)
        times = START + index * seconds + np.sort(rng.integers(seconds, size=len(users)))
        yield pa.table([users + 1, items + 1, times], schema=EVENTS)


def _choose_items(
    shop: Shop, users: np.ndarray, leanings: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    size = len(users)
    any_taste = rng.integers(shop.tastes.shape[1], size=size)
    taste = np.where(rng.random(size) < LEANING_SHARE, leanings[users], any_taste)
    any_category = rng.integers(shop.num_categories, size=size)
    categories = np.where(rng.random(size) < STRAY_SHARE, any_category, shop.tastes[users, taste])
    widths, draws = np.diff(shop.bounds)[categories], rng.random(size)
    zipf = (widths + 1) ** draws - 1
    places = np.where(rng.random(size) < LONG_TAIL_SHARE, widths * draws, zipf).astype(np.int64)
    return shop.shelves[shop.bounds[categories] + np.minimum(places, widths - 1)]


def _users(shop: Shop, rng: np.random.Generator) -> pa.Table:
    """A segment that mostly follows the first taste, and a region that means nothing."""
    size = len(shop.tastes)
    any_segment = rng.integers(NUM_SEGMENTS, size=size)
    segments = np.where(rng.random(size) < 0.8, shop.tastes[:, 0] % NUM_SEGMENTS, any_segment)
    return pa.table(
        {
            "user_id": np.arange(size) + 1,
            "segment": _named("segment", segments),
            "region": _named("region", rng.integers(4, size=size)),
        }
    )


def _items(shop: Shop, rng: np.random.Generator) -> pa.Table:
    size = len(shop.shelves)
    categories = np.empty(size, np.int64)
    categories[shop.shelves] = np.repeat(np.arange(shop.num_categories), np.diff(shop.bounds))
    return pa.table(
        {
            "item_id": np.arange(size) + 1,
            "category": _named("category", categories),
            "brand": _named("brand", 3 * categories + rng.integers(3, size=size)),
        }
    )


def _named(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pa.array([f"{prefix}-{number}" for number in range(numbers.max() + 1)]).take(numbers)
