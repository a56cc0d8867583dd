import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.data import splits
from drim_dist.errors import InputError


def log(lengths):
    """A user's nth event is on item n, at time n."""
    steps = np.concatenate([np.arange(each) for each in lengths])
    return pa.table({"user": np.repeat(range(len(lengths)), lengths), "item": steps, "time": steps})


def targets(held_out):
    return dict(zip(held_out.user_rows.tolist(), held_out.targets.tolist(), strict=True))


def test_paper(prepared):
    data = prepared(log([1, 2, 5, 25])).dataset
    assert data.training.lengths.tolist() == [1, 1, 3, 18]
    assert targets(data.validation) == {2: [3], 3: [18, 19]}
    assert targets(data.test) == {1: [1], 2: [4], 3: [20, 21, 22, 23, 24]}
    assert data.test.histories.lengths.tolist() == [1, 4, 20]


def test_leave_one_out(prepared):
    data = prepared(log([2, 3, 6]), split="leave-one-out").dataset
    assert data.training.lengths.tolist() == [2, 1, 4]
    assert (targets(data.validation), targets(data.test)) == ({1: [1], 2: [4]}, {1: [2], 2: [5]})


def test_users_are_held_out_whole_and_stay_so_as_the_log_grows(prepared):
    data, grown = (prepared(log([10] * size), split="users").dataset for size in (200, 220))
    validation, test = targets(data.validation), targets(data.test)
    assert (len(validation), len(test), len(validation | test)) == (20, 20, 40)
    assert list((validation | test).values()) == [[8, 9]] * 40
    assert data.training.lengths.tolist() == [
        0 if u in validation | test else 10 for u in range(200)
    ]
    assert len(test.keys() & targets(grown.test).keys()) >= 16


def test_none(prepared):
    data = prepared(log([1, 4]), split="none").dataset
    assert data.training.lengths.tolist() == [1, 4]
    assert (targets(data.validation), targets(data.test)) == ({1: [3]}, {})


def test_time_has_no_view_of_the_future(prepared):
    table = pa.table(
        {"user": [0, 0, 0, 1, 1, 2, 2, 3], "item": range(8), "time": [1, 5, 8, 6, 9, 8, 9, 4]}
    )
    data = prepared(table, split="time", validation_from=5, test_from=8).dataset
    assert data.training.tolist() == [[0], [], [], [7]]
    assert (targets(data.validation), targets(data.test)) == ({0: [1]}, {0: [2], 1: [4]})
    with pytest.raises(InputError, match="the log runs from 1 to 9"):
        prepared(table, split="time", test_from=10)


def test_time_takes_a_tenth_for_the_test_and_little_for_validation(prepared):
    split = prepared(log([100] * 3), split="time").account["split"]
    assert (split["validation_from"], split["test_from"]) == (88, 90)


@pytest.mark.parametrize(("num_users", "expected"), [(50, 50), (8_000, 2_000), (200_000, 20_000)])
def test_validation_takes_a_bounded_sample(num_users, expected):
    cuts = splits.paper(np.full(num_users, 10), np.arange(num_users))
    assert (cuts.test_starts > cuts.validation_starts).sum() == expected


@given(
    st.lists(st.integers(1, 30), min_size=1), st.sampled_from(["paper", "leave-one-out", "users"])
)
def test_parts_never_overlap_and_targets_have_a_history(lengths, name):
    lengths = np.array(lengths)
    cuts = splits.BY_POSITION[name](lengths, np.arange(len(lengths)))
    assert (np.diff([0 * lengths, *cuts, lengths], axis=0) >= 0).all()
    assert (cuts.validation_starts >= 1).all()


def test_held_out_events_change_nothing_that_training_sees(prepared):
    table = log([10] * 5 + [20])
    items = table["item"].to_numpy().copy()
    items[:50][items[:50] >= 8] = 0
    first, second = (
        prepared(each).dataset for each in (table, table.set_column(1, "item", [items]))
    )
    assert targets(first.test) != targets(second.test)
    assert first.item_ids == second.item_ids
    assert first.training.tolist() == second.training.tolist()
