import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drim_dist import InputError, prepare
from drim_dist.data import preparation
from drim_dist.data.dataset import MANIFEST, Dataset
from tests.storage.s3_server import bucket, s3_server  # noqa: F401

CSV = "user,item\n1,a\n1,b\n2,a\n"


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir() if each.name[0] != "."}


def test_a_rerun_returns_the_stored_account_and_other_work_is_refused(saved, tmp_path, monkeypatch):
    log, out = saved(CSV), tmp_path / "data"
    account, before = prepare(log, out, min_count=1), contents(out)
    monkeypatch.delattr(preparation, "build")
    assert prepare(log, out, min_count=1, memory_limit="1GB") == account
    with pytest.raises(InputError, match="its min_count is 1, not 2"):
        prepare(log, out, min_count=2)
    log.write_text(CSV + "3,a\n")
    with pytest.raises(InputError, match="holds other work: its events"):
        prepare(log, out, min_count=1)
    assert contents(out) == before


def test_another_frame_is_other_work(tmp_path):
    table = pa.table({"user": [1, 1, 2, 2], "item": [1, 2, 3, 4]})
    assert prepare(table[:2], tmp_path, min_count=1) == prepare(table[:2], tmp_path, min_count=1)
    with pytest.raises(InputError, match="holds other work"):
        prepare(table[2:], tmp_path, min_count=1)


def test_an_occupied_folder_is_left_alone(saved):
    theirs = saved("theirs", "data/users.parquet")
    with pytest.raises(InputError, match="already holds other files"):
        prepare(saved(CSV), theirs.parent, min_count=1)
    assert contents(theirs.parent) == {"users.parquet": b"theirs"}


def test_a_failed_or_killed_run_blocks_no_corrected_one(saved, tmp_path):
    log, out = saved(CSV), tmp_path / "data"
    with pytest.raises(InputError, match="leaves none"):
        prepare(log, out)
    assert not out.exists()
    prepare(log, out, min_count=1)
    (out / MANIFEST).unlink()
    saved("spilt", "data/.scratch/events")
    assert prepare(log, out, min_count=1, max_user_events=1)["events"] == 2
    assert not (out / ".scratch").exists()


def test_ties_keep_the_inputs_order_on_any_number_of_threads(prepared, tmp_path):
    users, items, times = np.random.default_rng(0).integers([[50], [999], [3]], size=(3, 400_000))
    table = pa.table({"user": users, "item": items, "time": times})
    pq.write_table(table, tmp_path / "log.parquet", row_group_size=30_000)
    one, four = (prepared(tmp_path / "log.parquet", prepare_threads=n) for n in (1, 4))
    np.testing.assert_array_equal(four.dataset.item_rows, items[np.lexsort((times, users))])
    assert one.account == four.account


def test_other_formats_and_folders_are_refused(prepared, saved, tmp_path):
    manifest = prepared(saved(CSV)).dataset.location / MANIFEST
    manifest.write_json(manifest.read_json() | {"format_version": 99})
    with pytest.raises(InputError, match="has format 99"):
        Dataset(manifest.uri.removesuffix(MANIFEST))
    with pytest.raises(InputError, match="not a prepared dataset"):
        Dataset(tmp_path)


def test_events_and_dataset_on_an_object_store(bucket, prepared, saved):  # noqa: F811
    with (bucket / "log/day=1/part.csv").writing() as path:
        path.write_text(CSV)
    expected = prepared(saved(CSV), time_column="none").account
    account = prepare(f"{bucket}/log/*/*.csv", bucket / "data", min_count=1, time_column="none")
    assert account == expected
    assert Dataset(bucket / "data").histories.tolist() == [[0, 1], [0]]


def test_the_command(saved, tmp_path):
    command = [sys.executable, "-m", "drim_dist", "prepare", saved(CSV), "--out", tmp_path / "data"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert (refused.returncode, "Traceback" in refused.stderr) == (2, False)
    done = subprocess.run([*command, "--min-count", "1", "--json"], capture_output=True, text=True)
    assert [json.loads(done.stdout)[key] for key in ("events", "users", "items")] == [3, 2, 2]
    assert "Users are in 'user', items in 'item'" in done.stderr
    shown = subprocess.run([*command, "--min-count", "1"], capture_output=True, text=True)
    assert "3 events of 2 users on 2 items" in shown.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_log_too_large_for_memory_with_one_huge_user(tmp_path):
    """Held in memory, these events take more than the limit."""
    places = np.arange(8_000_000)
    table = pa.table(
        {"user": np.maximum(places, 7_999_000), "item": places % 1_000, "time": -places}
    )
    pq.write_table(table, tmp_path / "log.parquet")
    script = """if True:
        import sys, drim_dist
        drim_dist.prepare(*sys.argv[1:], min_count=1, memory_limit="500MB", prepare_threads=1)
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    command = [sys.executable, "-c", script, tmp_path / "log.parquet", tmp_path / "data"]
    assert int(subprocess.check_output(command)) * 1024 < 500e6
    np.testing.assert_array_equal(
        Dataset(tmp_path / "data").times[:7_999_001], places[:7_999_001] - 7_999_000
    )
