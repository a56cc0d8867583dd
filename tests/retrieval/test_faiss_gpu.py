"""The GPU wiring, against a double that keeps the rules of faiss's GPU API."""

import numpy as np
import pytest

from drim_dist.errors import InputError
from drim_dist.retrieval.catalogue import Catalogue
from drim_dist.retrieval.options import SearchOptions
from drim_dist.retrieval.scan import ScanIndex
from tests.retrieval.brute_force import all_active

faiss = pytest.importorskip("faiss")


class Resources:
    pass


class GpuIndex:
    """As `index_cpu_to_gpu(provider, device, index)` gives: see faiss/gpu/GpuCloner.h.

    The limit on `k` is `validateKSelect` in faiss/gpu/impl/IndexUtils.cu.
    """

    def __init__(self, provider, device, index):
        assert isinstance(provider, Resources)
        assert device in range(3)
        assert index.metric_type == faiss.METRIC_INNER_PRODUCT
        self.provider, self.device, self.index, self.depths = provider, device, index, []

    def add(self, vectors):
        self.index.add(vectors)

    def search(self, vectors, k):
        if not 0 < k <= 2048:
            raise RuntimeError(f"k={k} is past the GPU's limit")
        self.depths.append(k)
        return self.index.search(vectors, k)


@pytest.fixture
def gpus(monkeypatch):
    made = []

    def index_cpu_to_gpu(*arguments):
        made.append(GpuIndex(*arguments))
        return made[-1]

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 3)
    monkeypatch.setattr(faiss, "StandardGpuResources", Resources, raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", index_cpu_to_gpu, raising=False)
    return made


def test_each_gpu_holds_a_distinct_shard(gpus, planted_model):
    model = planted_model(10_001)
    Catalogue.choose(model, SearchOptions(), "cuda").open()
    assert [each.device for each in gpus] == [0, 1, 2]
    assert len({id(each.provider) for each in gpus}) == 3
    held = np.concatenate([each.index.reconstruct_n() for each in gpus])
    assert np.array_equal(held, model.items)


@pytest.mark.parametrize("top_n", [10, 2500])
def test_no_search_asks_for_more_than_2048(gpus, planted_model, top_n):
    model = planted_model()
    model.items[:] = (8 * model.items).round()
    vectors = (8 * model.new_interests[:3]).round()
    best = np.argsort(-(vectors[0] @ model.items.T).max(0))[:9000].tolist()
    queries = all_active(vectors, [best, [], [1, 2]])
    found = Catalogue.choose(model, SearchOptions(), "cuda").open().search(queries, top_n)
    assert np.array_equal(found.rows, ScanIndex(model.items).search(queries, top_n).rows)
    assert (max((k for each in gpus for k in each.depths), default=0) > 500) == (top_n == 10)


def test_faiss_asked_for_by_name_never_falls_back(planted_model, monkeypatch):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 0)
    with pytest.raises(InputError, match="faiss-gpu"):
        Catalogue.choose(planted_model(10), SearchOptions(engine="faiss"), "cuda").open()
