from types import SimpleNamespace

from drim_dist.config import Settings
from drim_dist.models.manifest import Checkup
from drim_dist.training.schedule import Schedule
from drim_dist.training.validation import GOAL


def check_ups(scores, steps, count=1000, is_warm=False, **settings):
    """The steps at which training validates before it stops."""
    examples = SimpleNamespace(steps_per_epoch=steps, count=count)
    schedule, curve = Schedule(Settings(**settings), examples, is_warm), []
    for score in scores:
        step = schedule.next_check_up(curve)
        curve.append(Checkup(step=step, epoch=0, seconds=0, loss=0, validation={GOAL: score}))
        if schedule.is_finished(curve):
            return [checkup.step for checkup in curve]
    raise AssertionError("Training did not stop.")


def test_fixed_epochs_ignore_the_scores():
    assert check_ups([5, 4, 3, 2, 1, 0], 7, epochs=5) == [7, 14, 21, 28, 35]


def test_tiny_gains_use_up_the_patience():
    assert len(check_ups([1, 2, 1.9, 3, 3.001, 2.9, 3.002, 9], 100, patience=3)) == 7


def test_a_small_log_gets_several_epochs_a_round():
    assert check_ups([1, 1], 10, patience=1) == [70, 140]


def test_a_large_log_gets_several_rounds_an_epoch():
    assert check_ups([1, 2, 3], 3001, count=25_000_000, epochs=1) == [1000, 2000, 3001]


def test_a_warm_start_stops_at_the_first_pass_without_a_gain():
    assert check_ups([1, 2, 2], 10, is_warm=True) == [10, 20, 30]
