import numpy as np
import pandas as pd
import pytest

from drim_dist.data import generate
from drim_dist.data.generate import generate_log
from drim_dist.errors import InputError


def test_the_log_holds_what_was_planted(tmp_path, monkeypatch):
    monkeypatch.setattr(generate, "EVENTS_PER_SLICE", 2_000)
    counts = generate_log(tmp_path, 1_100, 1_000, mean_length=50)
    events, users, items = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in counts)
    assert counts == {"events": len(events), "users": 1_100, "items": 1_000}
    assert len(events) == pytest.approx(55_000, rel=0.01)
    assert events.timestamp.is_monotonic_increasing

    lengths, popularity = events.user_id.value_counts(), events.item_id.value_counts()
    assert lengths.min() >= 10
    assert lengths.max() > 3 * lengths.median()
    assert (popularity >= 10).sum() > 990
    assert popularity.iloc[:100].sum() > 0.3 * len(events)

    joined = events.merge(items).merge(users)
    shares = np.sort(pd.crosstab(joined.user_id, joined.category, normalize="index"))
    assert shares[:, -3:].sum(axis=1).mean() > 0.9
    assert shares[:, -3].mean() > 0.15
    unevenness = {
        column: pd.crosstab(joined[column], joined.category, normalize="index").std().mean()
        for column in ("segment", "region")
    }
    assert unevenness["segment"] > 3 * unevenness["region"]


def test_a_seed_fixes_the_log(tmp_path):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        generate_log(tmp_path / name, 20, 30, seed=seed)
    a, b, c = ((tmp_path / name / "events.parquet").read_bytes() for name in "abc")
    assert a == b != c


def test_impossible_sizes_are_refused(tmp_path):
    with pytest.raises(InputError, match="tastes <= categories <= items"):
        generate_log(tmp_path, 10, 2)
