from types import SimpleNamespace

import numpy as np
import pytest

from drim_dist.models.finished import Interests
from drim_dist.storage import Location


@pytest.fixture
def planted_model(tmp_path, monkeypatch):
    """Makes stand-ins for a saved model, whose items lie around 40 tastes."""

    def make(num_items=12_000, uneven=False):
        random = np.random.default_rng(0)
        tastes = random.normal(size=(40, 16))

        def near_tastes(*shape):
            noise = 0.4 * random.normal(size=(*shape, 16))
            return (tastes[random.integers(40, size=shape)] + noise).astype(np.float32)

        items = near_tastes(num_items)
        if uneven:
            items *= random.lognormal(0, 0.7, (num_items, 1)).astype(np.float32)
        reads = []
        model = SimpleNamespace(
            location=Location(tmp_path),
            manifest=SimpleNamespace(num_items=num_items, dimension=16, fingerprint="one"),
            item_vectors=lambda start, stop: reads.append(stop - start) or items[start:stop],
            sample_interests=Interests(near_tastes(400, 3), np.ones((400, 3), bool)),
            items=items,
            reads=reads,
            new_interests=near_tastes(150, 3),
        )
        monkeypatch.setattr("drim_dist.retrieval.catalogue.SavedModel", lambda folder: model)
        monkeypatch.setattr("drim_dist.retrieval.catalogue.LARGE_CATALOGUE", 5_000)
        return model

    return make
