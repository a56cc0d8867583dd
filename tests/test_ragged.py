import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.ragged import Ragged

lists = st.lists(st.lists(st.integers(-1, 5), max_size=6), max_size=8)


@given(lists, st.integers(1, 4))
def test_operations_match_python_lists(values, limit):
    ragged = Ragged.from_lists(values)
    assert ragged.last(limit).tolist() == [each[-limit:] for each in values]
    assert ragged.last(limit).flat().tolist() == [v for each in values for v in each[-limit:]]
    assert ragged.known().tolist() == [[v for v in each if v >= 0] for each in values]
    assert ragged.owners().tolist() == [i for i, each in enumerate(values) for _ in each]
    assert ragged.padded(limit, 9).tolist() == [(each + [9] * limit)[:limit] for each in values]
    assert [each for block in ragged.blocks(limit) for each in block.tolist()] == values


def test_mapping_drops_unknown_values():
    mapped = Ragged.from_lists([[0, 1, 2], [], [1]]).mapped(np.array([7, -1, 5]))
    assert mapped.tolist() == [[7, 5], [], []]
