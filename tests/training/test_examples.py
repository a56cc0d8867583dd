import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.config import Settings
from drim_dist.ragged import Ragged
from drim_dist.training.examples import Examples
from drim_dist.training.world import World


def epoch_of(training, settings, num_ranks, epoch=0, is_new=None):
    """Each step's examples over all ranks, as (place, user, history, target) in the dataset."""
    ranks = [
        Examples(training, settings, World(rank, num_ranks), is_new) for rank in range(num_ranks)
    ]
    steps = [[] for _ in range(ranks[0].steps_per_epoch)]
    for examples in ranks:
        examples.shuffle(epoch)
        assert examples.num_events == ranks[0].num_events
        for step, found in enumerate(steps):
            batch = examples.batch(torch.tensor(step), examples.num_events[step])
            events = batch.events[batch.events_used].tolist()
            fields = torch.stack([batch.places, batch.user_rows, batch.targets, batch.lengths], 1)
            for place, user, at, length in fields[batch.used].tolist():
                found.append((place, user, events[at - length : at], events[at]))
    return steps


def with_held_out_gaps(lengths):
    ends = np.cumsum(np.array(lengths) + 2) - 2
    return Ragged(np.zeros(ends[-1] + 2, np.int32), ends - lengths, ends)


@given(
    lengths=st.lists(st.integers(0, 12), max_size=9).map(lambda each: [*each, 2]),
    batch_size=st.integers(1, 17),
    span=st.integers(1, 6),
    limit=st.integers(1, 7),
    num_ranks=st.integers(2, 4),
)
def test_each_example_comes_once_whatever_the_ranks(lengths, batch_size, span, limit, num_ranks):
    training = with_held_out_gaps(lengths)
    settings = Settings(batch_size=batch_size, span=span, history_length=limit)
    steps = epoch_of(training, settings, 1)
    assert sorted(each[1:] for step in steps for each in step) == [
        (user, list(range(max(start, target - limit), target)), target)
        for user, (start, end) in enumerate(zip(training.starts, training.ends, strict=True))
        for target in range(start + 1, end)
    ]
    assert epoch_of(training, settings, num_ranks) == steps


def test_the_order_differs_by_epoch_and_seed():
    training = with_held_out_gaps([5] * 30)
    first = epoch_of(training, Settings(), 1)
    assert first != epoch_of(training, Settings(), 1, epoch=1)
    assert first != epoch_of(training, Settings(seed=1), 1)


def test_a_warm_start_takes_every_new_target_and_some_old_ones():
    training = with_held_out_gaps([21] * 200)
    is_new = np.isin(np.arange(len(training.values)), training.ends[:50] - 1)
    steps = epoch_of(training, Settings(span=5), 1, is_new=is_new)
    targets = [each[3] for step in steps for each in step]
    assert is_new[targets].sum() == 50
    assert 50 * 5 * 2.5 < len(targets) < 50 * 5 * 3.5
    assert Examples(training, Settings(), World(), is_new & False).count == 200 * 20
