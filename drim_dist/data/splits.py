"""The five ways to divide each user's events into training, validation and test."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from drim_dist.data import sql
from drim_dist.data.events import Events
from drim_dist.data.ids import labels
from drim_dist.data.options import PrepareOptions
from drim_dist.data.times import Clock
from drim_dist.errors import InputError

MIN_VALIDATION_USERS = 1_000
MAX_VALIDATION_USERS = 20_000
TEST_SHARE_OF_TIME_SPLIT = 0.1
VALIDATION_SHARE_OF_TIME_SPLIT = 0.02
_QUANTILE_SAMPLE_SIZE = 1_000_000


class Cuts(NamedTuple):
    """Positions within each user's history. `Dataset` says what they mean."""

    train_ends: np.ndarray
    validation_starts: np.ndarray
    test_starts: np.ndarray


def lottery(database: sql.Database, user_ids: pa.Array) -> np.ndarray:
    """The users' rows in the order of a hash of their ids, which holds from one log to the next."""
    database.register("entrants", pa.table({"id": labels(user_ids)}))
    hashes = sql.column(database, "SELECT md5_number_lower(id) FROM entrants")
    return np.argsort(hashes.to_numpy(), kind="stable")


def paper(lengths: np.ndarray, drawn: np.ndarray) -> Cuts:
    test_starts = _first_four_fifths(lengths)
    held = _validation_sample(test_starts >= 3, drawn) * np.maximum(1, test_starts // 10)
    return Cuts(test_starts - held, test_starts - held, test_starts)


def leave_one_out(lengths: np.ndarray, drawn: np.ndarray) -> Cuts:
    held = (lengths >= 3).astype(np.int64)
    return Cuts(lengths - 2 * held, lengths - 2 * held, lengths - held)


def by_users(lengths: np.ndarray, drawn: np.ndarray) -> Cuts:
    drawn = drawn[lengths[drawn] >= 2]
    size = max(1, len(drawn) // 10) if len(drawn) >= 3 else 0
    test, validation = drawn[:size], drawn[size : 2 * size]
    cuts = Cuts(lengths.copy(), lengths.copy(), lengths.copy())
    cuts.train_ends[drawn[: 2 * size]] = 0
    cuts.validation_starts[validation] = _first_four_fifths(lengths[validation])
    cuts.validation_starts[test] = cuts.test_starts[test] = _first_four_fifths(lengths[test])
    return cuts


def none(lengths: np.ndarray, drawn: np.ndarray) -> Cuts:
    return Cuts(lengths, lengths - _validation_sample(lengths >= 3, drawn), lengths)


BY_POSITION = {"paper": paper, "leave-one-out": leave_one_out, "users": by_users, "none": none}


def by_time(events: Events, validation_from: int, test_from: int) -> Cuts:
    """A user with no event before a cut-off has no history to ask with, and so no targets."""
    lengths = events.user_counts
    trained, known = np.zeros_like(lengths), np.zeros_like(lengths)
    for users, _, times in events.chunks():
        np.add.at(trained, users[times < validation_from], 1)
        np.add.at(known, users[times < test_from], 1)
    test_starts = np.where(known > 0, known, lengths)
    return Cuts(trained, np.where(trained > 0, trained, test_starts), test_starts)


def time_cutoffs(events: Events, clock: Clock, options: PrepareOptions) -> tuple[int, int]:
    """Where validation and the test start."""
    step = len(events) // _QUANTILE_SAMPLE_SIZE + 1
    times = np.sort(np.concatenate([each[::step].copy() for each in events.column("times")]))
    test_from = _start_of_last(times, TEST_SHARE_OF_TIME_SPLIT)
    if options.test_from:
        test_from = clock.parse(options.test_from, "--test-from")
    earlier = times[times < test_from]
    validation_from = test_from
    if options.validation_from:
        validation_from = clock.parse(options.validation_from, "--validation-from")
    elif len(earlier):
        validation_from = _start_of_last(earlier, VALIDATION_SHARE_OF_TIME_SPLIT)
    if not times[0] < validation_from < test_from <= times[-1]:
        raise InputError(
            f"--split time would start validation at {clock.show(validation_from)} and the test at "
            f"{clock.show(test_from)}, but the log runs from {clock.show(times[0])} to "
            f"{clock.show(times[-1])}. Pass --validation-from and a later --test-from within "
            "that range, or another --split."
        )
    return validation_from, test_from


def _start_of_last(times: np.ndarray, share: float) -> int:
    return int(times[int(len(times) * (1 - share))])


def _first_four_fifths(lengths: np.ndarray) -> np.ndarray:
    return np.maximum(1, lengths * 4 // 5)


def _validation_sample(is_long_enough: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """A mask of a quarter of the users: enough to stop on, at little cost to training."""
    size = np.clip(len(drawn) // 4, MIN_VALIDATION_USERS, MAX_VALIDATION_USERS)
    chosen = np.zeros(len(drawn), bool)
    chosen[drawn[is_long_enough[drawn]][:size]] = True
    return chosen
