"""Training examples, cut into batches on the device.

Each training event but a user's first is the target of one example. A user's consecutive
targets form spans, and an epoch shuffles the spans. The examples of a span share their history,
so a batch holds each event once, and an example is a window onto those events.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from drim_dist.config import Settings
from drim_dist.ragged import Ragged
from drim_dist.training.world import World

OLD_SPANS_PER_NEW = 2


class Batch(NamedTuple):
    """One rank's part of a step. All ranks' parts are padded to one size."""

    events: Tensor
    """`[T]` positions in the dataset."""
    events_used: Tensor
    targets: Tensor
    """`[B]` positions in `events`. The history is the `lengths` events just before."""
    lengths: Tensor
    user_rows: Tensor
    places: Tensor
    """Each example's place in the epoch's order, whatever the number of ranks."""
    used: Tensor


class Spans(NamedTuple):
    """Spans in an epoch's order. Span `s` holds the places from `bounds[s]` to `bounds[s + 1]`."""

    bounds: Tensor
    firsts: Tensor
    """The position of its first target in the dataset."""
    depths: Tensor
    """How many of the user's events come before that."""
    user_rows: Tensor


class Examples:
    """With the mask `is_new` over the dataset's events, only the spans that hold a new target are
    taken, and a sample of the others, so that the model does not forget them."""

    def __init__(
        self, training: Ragged, settings: Settings, world: World, is_new: np.ndarray | None = None
    ) -> None:
        self.settings, self.world = settings, world
        num_spans = -(-(training.lengths - 1).clip(0) // settings.span)
        users = np.repeat(np.arange(len(training)), num_spans)
        depths = 1 + settings.span * (
            np.arange(len(users)) - (num_spans.cumsum() - num_spans)[users]
        )
        firsts = training.starts[users] + depths
        sizes = (training.ends[users] - firsts).clip(max=settings.span)
        taken = (
            slice(None)
            if is_new is None
            else _with_replay(is_new[firsts + sizes - 1], settings.seed)
        )
        self._user_rows, self._depths = users[taken], depths[taken]
        self._firsts, self._sizes = firsts[taken], sizes[taken]

        self.count = int(self._sizes.sum())
        self.batch_size = max(min(settings.batch_size, self.count), 1)
        self.steps_per_epoch = -(-self.count // self.batch_size)
        self.share = -(-self.batch_size // world.size)
        self.epoch = -1

    def shuffle(self, epoch: int) -> None:
        """Lay out `epoch`, and count on the host the events of each of its steps."""
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(self._sizes))
        bounds = np.concatenate([[0], self._sizes[order].cumsum()])
        arrays = bounds, self._firsts[order], self._depths[order], self._user_rows[order]
        self.spans = Spans(*(torch.from_numpy(array).to(self.world.device) for array in arrays))
        self.num_events = self._count_events(bounds, self._depths[order])
        self.epoch = epoch

    def size(self, step: int) -> int:
        """How many examples this step of an epoch has, over all ranks."""
        return min(self.batch_size, self.count - step * self.batch_size)

    def batch(self, step: Tensor, num_events: int) -> Batch:
        """This step of the epoch. No shape depends on a value, so a GPU never has to wait."""
        spans, device = self.spans, step.device
        local = torch.arange(self.share, device=device)
        within = local + self.world.rank * self.share
        places = within + step * self.batch_size
        used = (within < self.batch_size) & (places < self.count)
        clipped = places.clamp(max=self.count - 1)
        span = torch.searchsorted(spans.bounds, clipped, right=True) - 1
        offset = clipped - spans.bounds[span]
        lengths = (spans.depths[span] + offset).clamp(max=self.settings.history_length) * used

        # An example adds its target to the events and, if it opens a run of them, its history.
        totals = (used + lengths * ((offset == 0) | (local == 0))).cumsum(0)
        slots = torch.arange(num_events, device=device)
        events_used = slots < totals[-1]
        owners = torch.searchsorted(totals, slots, right=True) * events_used
        events = ((spans.firsts[span] + offset - totals + 1)[owners] + slots) * events_used
        targets = (totals - 1).clamp(min=0)
        return Batch(events, events_used, targets, lengths, spans.user_rows[span], places, used)

    def _count_events(self, bounds: np.ndarray, depths: np.ndarray) -> list[int]:
        limit = self.settings.history_length
        steps = np.arange(self.steps_per_epoch)[:, None] * self.batch_size
        cuts = (np.arange(self.world.size + 1) * self.share).clip(max=self.batch_size)
        cuts = (steps + cuts).clip(max=self.count)
        starts, stops = cuts[:, :-1].clip(max=self.count - 1), cuts[:, 1:]
        first, last = (np.searchsorted(bounds, at, "right") - 1 for at in (starts, stops - 1))
        histories = depths.clip(max=limit).cumsum()
        opening = (depths[first] + starts - bounds[first]).clip(max=limit)
        return (stops - starts + opening + histories[last] - histories[first]).max(1).tolist()


def _with_replay(is_new: np.ndarray, seed: int) -> np.ndarray:
    """The mask of the new spans and of some old ones, or of all when none is new."""
    num_new = int(is_new.sum())
    share = OLD_SPANS_PER_NEW * num_new / max(len(is_new) - num_new, 1) if num_new else 1
    return is_new | (np.random.default_rng([seed, len(is_new)]).random(len(is_new)) < share)
