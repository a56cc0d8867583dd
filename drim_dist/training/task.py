"""One piece of training: its data, settings and folder, and the events that it learns from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drim_dist.config import Settings
from drim_dist.data.dataset import Dataset, HeldOut
from drim_dist.errors import InputError
from drim_dist.ragged import Ragged
from drim_dist.storage import Location

MAX_VALIDATION_USERS = 8192
MIN_VALIDATION_USERS = 2048
VALIDATION_SCORES = 2 * 10**9
"""Between those limits, users × items stays near this, so that validation stays cheap."""


@dataclass(frozen=True)
class Task:
    """Small and picklable: this is what travels to each worker."""

    data: Location
    settings: Settings
    run: Location
    name: str
    """The folder within `run` that receives the model."""
    warm_start: Location | None = None
    learn_held_out: bool = False


class Material:
    """The events of a dataset as one task divides them."""

    def __init__(self, task: Task) -> None:
        self.task, self.settings = task, task.settings
        self.dataset = dataset = Dataset(task.data)
        self.training = dataset.histories if task.learn_held_out else dataset.training
        self.validation: HeldOut | None = None
        if not task.learn_held_out:
            self._choose_validation()
        if self.settings.model != "popular" and self.training.lengths.max(initial=0) < 2:
            raise InputError(
                f"No user in {task.data} has two training events, so there is nothing to learn "
                "from. Prepare a longer log, or pass --split none and --epochs."
            )

    @cached_property
    def item_counts(self) -> np.ndarray:
        counts = np.zeros(self.dataset.num_items, np.int64)
        for block in self.training.blocks():
            counts += np.bincount(block.flat(), minlength=len(counts))
        return counts

    @cached_property
    def users_with_vectors(self) -> np.ndarray:
        """The mask of users who get a row of their own. The others count as unknown."""
        return (self.training.lengths > 1) & self.settings.user_vectors

    @property
    def cutoff(self) -> int:
        """The time of the latest training event."""
        return int(self.dataset.times[self.training.ends[self.training.lengths > 0] - 1].max())

    def _choose_validation(self) -> None:
        dataset, training = self.dataset, self.training
        starts, ends = dataset.validation_starts, dataset.test_starts
        must_stop_itself = self.settings.epochs is None and self.settings.model != "popular"
        if dataset.manifest.split == "none" and not must_stop_itself:
            return
        if not (ends > starts).any():
            if must_stop_itself:
                raise InputError(
                    f"{self.task.data} has no validation events, so training cannot stop by "
                    "itself. Pass --epochs, or prepare a longer log."
                )
            return
        size = VALIDATION_SCORES // dataset.num_items
        chosen = sample_users(
            ends > starts, np.clip(size, MIN_VALIDATION_USERS, MAX_VALIDATION_USERS)
        )
        self.validation = dataset.held_out(starts, np.where(chosen, ends, starts))
        # Under the `none` split, the validation events are training events until now.
        kept_ends = np.where(chosen, np.minimum(training.ends, starts), training.ends)
        self.training = Ragged(training.values, training.starts, kept_ends)


def sample_users(eligible: np.ndarray, size: int) -> np.ndarray:
    """A mask of at most `size` eligible users: the same ones whatever the seed."""
    chosen = np.zeros_like(eligible)
    chosen[np.random.default_rng(0).permutation(np.flatnonzero(eligible))[:size]] = True
    return chosen
