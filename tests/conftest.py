"""A small generated shop, prepared and trained once for the whole test session."""

import pytest
from hypothesis import settings

import drim_dist
from drim_dist.data.generate import generate_log

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shop_log(tmp_path_factory):
    """A folder with events.parquet, users.parquet and items.parquet."""
    folder = tmp_path_factory.mktemp("shop") / "log"
    generate_log(folder, num_users=600, num_items=400, mean_length=24)
    return folder


@pytest.fixture(scope="session")
def shop_data(shop_log):
    folder = shop_log.parent / "data"
    sides = {name: str(shop_log / f"{name}.parquet") for name in ("users", "items")}
    drim_dist.prepare(shop_log / "events.parquet", folder, min_count=1, **sides)
    return folder


@pytest.fixture(scope="session")
def shop_run(shop_data):
    """Tests must not change it: copy it first."""
    folder = shop_data.parent / "run"
    drim_dist.train(shop_data, folder, epochs=4, dimension=32, batch_size=256, negatives=128)
    return folder
