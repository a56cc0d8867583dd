import json
import pickle
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import drim_dist
from drim_dist import InputError, Recommender
from drim_dist.data.dataset import Dataset
from drim_dist.exporting import parts
from drim_dist.exporting.candidates import make_plan
from drim_dist.exporting.parts import PartWriter
from drim_dist.models.saved import SavedModel
from drim_dist.retrieval.options import ExportOptions
from drim_dist.storage import Location
from tests.storage.s3_server import bucket, s3_server  # noqa: F401


@pytest.fixture(scope="module")
def exported(shop_run, shop_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("export")
    drim_dist.export(shop_run, shop_data, out, top_n=20)
    return out


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_the_export_is_what_python_recommends_for_every_event(exported, shop_run, shop_log):
    histories = {}
    for event in pq.read_table(shop_log / "events.parquet").to_pylist():
        histories.setdefault(event["user_id"], []).append(event["item_id"])
    profiles = {
        row.pop("user_id"): row for row in pq.read_table(shop_log / "users.parquet").to_pylist()
    }
    order = [("user_id", "ascending"), ("rank", "ascending")]
    expected = Recommender.load(shop_run).recommend(histories, 20, profiles=profiles).sort_by(order)
    table = pq.read_table(exported).sort_by(order)
    assert table.column_names == ["user_id", "item_id", "rank", "score", "interest"]
    assert table.drop_columns("score") == expected.drop_columns("score")
    assert np.allclose(table["score"], expected["score"], atol=1e-5)
    manifest = json.loads((exported / "_manifest.json").read_text())
    assert (manifest["users"], manifest["rows"], manifest["recall"]) == (600, 12_000, 1)
    assert sorted(name for name in contents(exported) if name[0] not in "_.") == manifest["parts"]


def test_an_interrupted_export_looks_unfinished_and_resumes(
    exported, shop_run, shop_data, tmp_path, monkeypatch
):
    write_table = pq.write_table

    def fail_in_the_second(table, path, **options):
        write_table(table, path, **options)
        if "00001" in path.name:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(parts.pq, "write_table", fail_in_the_second)
        with pytest.raises(KeyboardInterrupt):
            drim_dist.export(shop_run, shop_data, tmp_path, top_n=20)
    assert not (tmp_path / "_manifest.json").exists()
    (tmp_path / f".{0:032}.part-00001.parquet").write_text("left by a killed writer")
    written_at = (tmp_path / "part-00000.parquet").stat().st_mtime_ns

    drim_dist.export(shop_run, shop_data, tmp_path, top_n=20, shards=3)
    assert (tmp_path / "part-00000.parquet").stat().st_mtime_ns == written_at
    assert pq.read_table(tmp_path) == pq.read_table(exported)
    assert contents(tmp_path).keys() == contents(exported).keys()


@pytest.mark.parametrize("change", [{"top_n": 5}, {"keep_seen": True}, {"block": [1]}, {}])
def test_other_settings_or_data_are_refused(
    exported, shop_run, shop_data, shop_log, tmp_path, change
):
    if not change:
        drim_dist.prepare(shop_log / "events.parquet", shop_data := tmp_path / "data", min_count=12)
    before = contents(exported)
    with pytest.raises(InputError, match="other work"):
        drim_dist.export(shop_run, shop_data, exported, **{"top_n": 20} | change)
    assert contents(exported) == before


def test_a_mistake_writes_nothing(shop_run, shop_data, tmp_path):
    with pytest.raises(InputError, match="leave none"):
        drim_dist.export(shop_run, shop_data, tmp_path / "out", allow=["new"])
    assert not (tmp_path / "out").exists()


def test_newer_data_is_matched_by_id(shop_run, tmp_path):
    events = {"user_id": ["é", "é", "007", "é"], "item_id": ["7", "new", "newer", "3"]}
    drim_dist.prepare(pa.table(events), tmp_path / "data", min_count=1, split="none")
    manifest = drim_dist.export(shop_run, tmp_path / "data", tmp_path / "out", top_n=5, block=[1])
    assert (manifest["users"], manifest["fallback_users"]) == (2, 1)
    expected = Recommender.load(shop_run, block=[1]).recommend({"007": [], "é": [7, 3]}, 5)
    table = pq.read_table(tmp_path / "out").sort_by("user_id")
    assert table.drop_columns("score").to_pylist() == expected.drop_columns("score").to_pylist()


@pytest.mark.parametrize("ids", [[0, -1, 2**53 + 1, 2**53], ["007", "7", "ü", "0"]])
def test_ids_come_back_as_they_went_in(tmp_path, ids):
    drim_dist.prepare(
        pa.table({"user_id": ids, "item_id": ids}), tmp_path / "data", min_count=1, split="none"
    )
    drim_dist.train(tmp_path / "data", tmp_path / "run", model="popular", epochs=1)
    drim_dist.export(tmp_path / "run", tmp_path / "data", tmp_path / "out")
    rows = pq.read_table(tmp_path / "out").to_pylist()
    pairs = Counter((row["user_id"], row["item_id"]) for row in rows)
    assert pairs == {(user, item): 1 for user in ids for item in ids if user != item}


def test_exported_vectors_give_the_exported_scores(shop_run, shop_data, tmp_path):
    drim_dist.export(shop_run, shop_data, tmp_path, top_n=2, vectors=True, explain=True)
    users, items = (
        pq.read_table(tmp_path / "_vectors" / kind).to_pylist() for kind in ("users", "items")
    )
    users = {(row["user_id"], row["interest"]): row["vector"] for row in users}
    items = {row["item_id"]: row["vector"] for row in items}
    for row in pq.read_table(tmp_path).to_pylist():
        score = np.dot(users[row["user_id"], row["interest"]], items[row["item_id"]])
        assert row["score"] == pytest.approx(score, abs=1e-5)
        assert row["because"]


class Pickling:
    """A shard on another machine: all that it gets and gives is a read-only copy."""

    def __init__(self, shard):
        self.shard = shard

    def search(self, queries, top_n):
        return self.sent(self.shard.search(self.sent(queries), top_n))

    @staticmethod
    def sent(value):
        buffers = []
        stream = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        return pickle.loads(stream, buffers=map(bytes, buffers))


def test_both_layouts_write_the_same_approximate_lists(shop_run, shop_data, tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr("drim_dist.retrieval.catalogue.LARGE_CATALOGUE", 1)
    monkeypatch.setattr("drim_dist.retrieval.catalogue.WORTHWHILE_SHARE", 2)
    run = shutil.copytree(shop_run, tmp_path / "run")
    manifest = drim_dist.export(run, shop_data, tmp_path / "replicated")
    assert manifest["index"]["kind"] == "approximate"
    assert manifest["recall"] >= 0.99

    model, out = SavedModel.of_run(run), Location(tmp_path / "sharded")
    plan = Pickling.sent(make_plan(model, Dataset(shop_data), out, ExportOptions()).on("cpu"))
    writer = PartWriter(plan, [Pickling(plan.open_shard(number, 3)) for number in range(3)])
    for part in [*reversed(plan.parts), 0]:
        writer.write(part)
    assert pq.read_table(out.path) == pq.read_table(tmp_path / "replicated")
    model.verify()


def test_everything_can_be_on_an_object_store(shop_run, shop_data, bucket, monkeypatch):  # noqa: F811
    pytest.importorskip("faiss")
    monkeypatch.setattr("drim_dist.retrieval.catalogue.LARGE_CATALOGUE", 1)
    run, data, out = (bucket / name for name in ("run", "data", "out"))
    for source, target in ((shop_run / "model", run / "model"), (shop_data, data)):
        fs.copy_files(str(source), target.path, destination_filesystem=target.filesystem)
    manifest = drim_dist.export(run, data, out, top_n=3)
    assert manifest["rows"] == pq.read_table(out.path, filesystem=out.filesystem).num_rows == 1800
    assert (run / "model/index.safetensors").exists()
