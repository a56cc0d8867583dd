"""When to validate, when to average the weights, and when to stop."""

import math

from drim_dist.config import Settings
from drim_dist.models.manifest import Checkup
from drim_dist.training.examples import Examples
from drim_dist.training.validation import GOAL

MIN_GAIN = 0.003
MIN_ROUND_STEPS = 64
"""When training stops by itself. One epoch of a small log is too little to show a gain."""
MAX_ROUND_EXAMPLES = 10_000_000
AVERAGES_PER_HORIZON = 16


def best_of(curve: list[Checkup]) -> Checkup:
    return max(curve, key=lambda checkup: checkup.validation[GOAL])


class Schedule:
    """Training goes in rounds, usually of one epoch, and each ends in a check-up."""

    def __init__(self, settings: Settings, examples: Examples, is_warm: bool) -> None:
        self.stops_itself = settings.epochs is None
        self._epoch_steps = steps = examples.steps_per_epoch
        self._last_step = (settings.epochs or settings.max_epochs) * steps
        self._rounds_per_epoch = math.ceil(examples.count / MAX_ROUND_EXAMPLES)
        # A warm start begins near its best, so it needs neither patience nor long rounds.
        self._patience = 1 if is_warm else settings.patience
        if self.stops_itself and not is_warm:
            self._epoch_steps *= math.ceil(MIN_ROUND_STEPS / steps)
        self._horizon = settings.averaging * math.ceil(self._epoch_steps / self._rounds_per_epoch)

    def next_check_up(self, curve: list[Checkup]) -> int:
        return min((len(curve) + 1) * self._epoch_steps // self._rounds_per_epoch, self._last_step)

    def is_finished(self, curve: list[Checkup]) -> bool:
        if curve and curve[-1].step >= self._last_step:
            return True
        if not self.stops_itself or len(curve) <= self._patience:
            return False
        earlier, best = best_of(curve[: -self._patience]), best_of(curve)
        return best.validation[GOAL] <= (1 + MIN_GAIN) * earlier.validation[GOAL]

    def averaging_share(self, step: int) -> float:
        """How far to move the average toward the weights after `step` steps. Mostly not at all.

        The horizon starts short and grows, so that the average soon forgets the random start.
        """
        every = math.ceil(self._horizon / AVERAGES_PER_HORIZON)
        if not every or (step % every and step != self._last_step):
            return 0
        return min(1, every / min(self._horizon, step / 4))
