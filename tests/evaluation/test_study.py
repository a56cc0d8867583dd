import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from drim_dist.evaluation.study import length_bands


def test_bands_are_of_equal_size_and_named_by_their_range():
    assert list(length_bands(np.arange(1, 11))) == ["1–2", "3–4", "5–6", "7–8", "9–10"]
    assert list(length_bands(np.array([4, 4, 4, 4, 9]))) == ["4", "9"]


@given(st.lists(st.integers(0, 30), min_size=1))
def test_each_user_is_in_one_band_and_no_length_is_in_two(lengths):
    lengths = np.array(lengths)
    bands = list(length_bands(lengths).values())
    assert (np.sum(bands, 0) == 1).all()
    assert sum(len(set(lengths[band])) for band in bands) == len(set(lengths))
