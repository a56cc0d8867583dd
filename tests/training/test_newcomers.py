import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import drim_dist
from drim_dist.training.newcomers import largest_factor


@pytest.mark.parametrize("lead", [0.3, 1, 2])
def test_the_factor_leaves_newcomers_a_tenth_of_the_places_at_most(lead):
    random = np.random.default_rng(0)
    newcomers, others = -np.sort(-random.random((2, 400, 200)))[..., :20]
    factor = largest_factor(lead * newcomers, others)
    share = (np.argsort(-np.hstack([others, factor * lead * newcomers]))[:, :20] >= 20).mean()
    assert (factor, share) == (1, 0) if lead < 1 else share == pytest.approx(0.1, abs=0.001)


def test_missing_newcomers_and_negative_scores_change_nothing():
    assert largest_factor(np.array([[0.5, -np.inf]]), np.array([[0.1, -0.2]])) == 1


def test_a_flood_of_unsold_items_takes_a_tenth_of_the_places(shop_log, tmp_path):
    sold = pq.read_table(shop_log / "items.parquet")
    ids = sold["item_id"].to_numpy()
    copies = [sold.set_column(0, "item_id", pa.array(ids + n * 10**6)) for n in range(5)]
    data, run, out = (tmp_path / name for name in ("data", "run", "out"))
    drim_dist.prepare(shop_log / "events.parquet", data, items=pa.concat_tables(copies))
    drim_dist.train(data, run, epochs=2, dimension=16, negatives=64, neighbours=0)
    drim_dist.export(run, data, out, top_n=50)
    listed = pq.read_table(out)["item_id"].to_numpy()
    assert (listed > 10**6).mean() == pytest.approx(0.1, abs=0.03)
