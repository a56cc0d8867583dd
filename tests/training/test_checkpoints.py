import resource
import signal

import pytest
import torch

from drim_dist.errors import DrimError
from drim_dist.storage import Location
from drim_dist.training import checkpoint_files
from drim_dist.training.checkpoints import Checkpoints
from drim_dist.training.local import LocalTable
from drim_dist.training.tables import TableSpec
from drim_dist.training.world import World
from tests.storage.s3_server import bucket, s3_server  # noqa: F401


def filled(value, num_rows=1000):
    table = LocalTable(TableSpec("item", num_rows, 8, "adam", 0.1), torch.device("cpu"))
    for tensor in table.state().values():
        tensor.copy_(value * torch.arange(tensor.numel()).view_as(tensor))
    return {"steps": torch.tensor(float(value))}, {"item": table}


def saved(folder, *steps):
    checkpoints = Checkpoints(Location(folder), World())
    for step in steps:
        checkpoints.save(step, *filled(step), {"step": step})
    return checkpoints


def assert_restores(folder, step):
    dense, tables = filled(0)
    progress = Checkpoints(Location(folder), World()).restore(dense, tables)
    assert progress == ({"step": step} if step else None)
    expected_dense, expected_tables = filled(step)
    torch.testing.assert_close(dense, expected_dense)
    torch.testing.assert_close(tables["item"].state(), expected_tables["item"].state())


def test_the_two_newest_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_files, "_CHUNK_ROWS", 300)
    checkpoints = saved(tmp_path / "run", 1, 2, 3, 3)
    assert len(list((tmp_path / "run").iterdir())) == 2
    assert_restores(tmp_path / "run", 3)
    checkpoints.clear()
    assert_restores(tmp_path / "run", 0)


def test_on_object_storage(bucket):  # noqa: F811
    saved(bucket, 1, 2, 3)
    assert_restores(bucket, 3)
    (bucket.children()[-1] / "__0_0.distcp").remove()
    assert_restores(bucket, 2)


DAMAGE = {
    "missing": lambda file: file.unlink(),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "altered": lambda file: file.write_bytes(file.read_bytes().replace(b"e", b"E")),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["__0_0.distcp", ".metadata", "receipt.json"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, name, damage):
    saved(tmp_path, 1, 2)
    older, newer = sorted(tmp_path.iterdir())
    DAMAGE[damage](newer / name)
    assert_restores(tmp_path, 1)
    DAMAGE[damage](older / name)
    assert_restores(tmp_path, 0)


def test_a_damaged_checkpoint_does_not_push_out_a_sound_one(tmp_path):
    saved(tmp_path, 1, 2)
    (max(tmp_path.iterdir()) / ".metadata").unlink()
    checkpoints = saved(tmp_path)
    checkpoints.restore(*filled(0))
    checkpoints.save(3, *filled(3), {"step": 3})
    assert sorted(each.name[-6:] for each in tmp_path.iterdir()) == ["step-1", "step-3"]


def test_a_table_of_another_size_is_refused(tmp_path):
    with pytest.raises(ValueError, match="shape"):
        saved(tmp_path, 1).restore(*filled(0, num_rows=999))


def test_running_out_of_room_is_explained_and_loses_nothing(tmp_path):
    checkpoints = saved(tmp_path, 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(DrimError, match=r"is full.*Free some space"):
            checkpoints.save(2, *filled(2), {"step": 2})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_restores(tmp_path, 1)


@pytest.mark.parametrize(("minutes", "due"), [(0, True), (60, False)])
def test_due_follows_elapsed_time(tmp_path, minutes, due):
    assert Checkpoints(Location(tmp_path), World(), minutes).due() is due
