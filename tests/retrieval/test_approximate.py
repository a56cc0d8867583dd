import pickle
from dataclasses import replace

import numpy as np
import pytest

from drim_dist.retrieval import partitioning
from drim_dist.retrieval.catalogue import Catalogue
from drim_dist.retrieval.options import SearchOptions
from drim_dist.retrieval.partitioning import INDEX_FILE, partition_of
from drim_dist.retrieval.scan import ScanIndex
from drim_dist.storage import Location
from tests.retrieval.brute_force import all_active, entries

pytest.importorskip("faiss")


def choose(model, **options):
    return Catalogue.choose(model, SearchOptions(**options), "cpu")


def recall(model, index, queries, top_n):
    exact, found = (each.search(queries, top_n).rows for each in (ScanIndex(model.items), index))
    return np.mean([np.isin(a, b).mean() for a, b in zip(exact, found, strict=True)])


@pytest.mark.parametrize("uneven", [False, True])
def test_new_users_get_the_stated_recall_for_a_fraction_of_the_work(planted_model, uneven):
    model = planted_model(uneven=uneven)
    catalogue = choose(model)
    measured = recall(model, catalogue.open(), all_active(model.new_interests), 100)
    assert measured >= 0.99
    assert catalogue.description["recall"] == pytest.approx(measured, abs=0.006)
    assert catalogue.description["share_scanned"] < 0.3


def test_at_full_reach_it_is_exact(planted_model):
    model = planted_model(uneven=True)
    catalogue, queries = choose(model), all_active(model.new_interests)
    index = replace(catalogue, partition=replace(catalogue.partition, reach=1.0)).open()
    assert entries(index.search(queries, 300)) == entries(
        ScanIndex(model.items).search(queries, 300)
    )


def test_lists_do_not_depend_on_the_batch_the_shards_or_their_length(planted_model):
    model = planted_model()
    queries = all_active(model.new_interests, [[user, user + 1] for user in range(150)])
    together = entries(choose(model).open().search(queries, 100))
    sharded = pickle.loads(pickle.dumps(choose(model, shards=3))).open()
    assert entries(sharded.search(queries, 100)) == together
    for user in (0, 70, 149):
        assert entries(sharded.search(queries.select([user]), 10)) == [together[user][:10]]


def test_lists_are_refilled_under_a_narrow_allow_list(planted_model):
    model = planted_model()
    queries = all_active(model.new_interests, allowed=np.arange(len(model.items)) % 200 == 0)
    assert recall(model, choose(model).open(), queries, 50) == 1


def test_it_is_built_once_and_a_slice_at_a_time(planted_model, monkeypatch):
    monkeypatch.setattr(partitioning, "SLICE", 5_000)
    model = planted_model()
    built = partition_of(model)
    assert max(model.reads) == 5_000
    assert built.recall >= 0.99
    model.reads.clear()
    assert np.array_equal(partition_of(model).clusters, built.clusters)
    assert not model.reads


@pytest.mark.parametrize("fault", ["cut short", "changed", "another model's"])
def test_a_bad_index_file_is_built_again(planted_model, tmp_path, fault):
    model = planted_model(5_000)
    built, file = partition_of(model), tmp_path / INDEX_FILE
    if fault == "another model's":
        model.manifest.fingerprint = "two"
    else:
        file.write_bytes(file.read_bytes()[:-9] + (b"" if fault == "cut short" else b"\x7f" * 9))
    model.reads.clear()
    assert np.array_equal(partition_of(model).clusters, built.clusters)
    assert model.reads


def test_the_loser_of_a_race_uses_the_winners_index(planted_model, monkeypatch):
    model, build = planted_model(5_000), partitioning.build_partition

    def build_while_another_finishes(model):
        partitioning._write(model, replace(built := build(model), reach=0.125))
        return built

    monkeypatch.setattr(partitioning, "build_partition", build_while_another_finishes)
    assert partition_of(model).reach == 0.125


def test_a_read_only_model_still_gets_an_index(planted_model, monkeypatch, capsys):
    def refuse(self):
        raise PermissionError("read-only file system")

    monkeypatch.setattr(Location, "writing", refuse)
    assert choose(planted_model(5_000)).description["kind"] == "approximate"
    assert "cannot be stored" in capsys.readouterr().err


def test_search_is_exact_when_asked_when_small_and_without_faiss(planted_model, monkeypatch):
    assert choose(planted_model(), exact=True).description["kind"] == "exact"
    assert choose(planted_model(4_999)).description["kind"] == "exact"
    monkeypatch.setattr(partitioning, "has_faiss", lambda: False)
    assert choose(planted_model()).description["kind"] == "exact"


def test_a_catalogue_of_equal_vectors_is_searched_correctly(planted_model):
    model = planted_model(5_000)
    model.items[:] = 0.1
    assert recall(model, choose(model).open(), all_active(model.new_interests), 100) == 1
