"""The job and the quick faults, on one shared cluster."""

import json
from functools import partial

import pytest

import drim_dist
from drim_dist import runs
from drim_dist.errors import DrimError, InputError
from drim_dist.exporting import candidates
from drim_dist.hardware import Hardware
from drim_dist.models.saved import SavedModel
from drim_dist.storage import Location
from tests.cluster import rig

ray = pytest.importorskip("ray")

from drim_dist.cluster import training  # noqa: E402
from drim_dist.cluster.session import ray_session  # noqa: E402
from tests.cluster import faults  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def connected(cluster):
    with ray_session():
        yield


def test_the_submitted_job_makes_candidates_and_a_rerun_skips_it_all(shop_log, tmp_path):
    out, log = tmp_path / "out", tmp_path / "log"
    job = *rig.JOB, shop_log / "events.parquet", "--out", out, "--workers=2", *rig.flags(rig.SMALL)
    job += "--publish-to", tmp_path / "shop"
    assert rig.finish(rig.RAY, "job", "submit", "--", *job, log=log) == 0, log.read_text()

    report = Location(out / "job.json").read_json()
    assert list(report["stages"]) == [
        "prepare",
        "train",
        "evaluate",
        "refresh",
        "export",
        "publish",
    ]
    assert SavedModel.of_run(tmp_path / "shop").manifest.learnt_held_out
    assert (report["train"]["tables"], report["train"]["workers"]) == ("ShardedTable", 2)
    scores = Location(out / "scores.json").read_json()
    assert scores["hit_rate@10"] > scores["popularity"]["hit_rate@10"]
    assert SavedModel.of_run(out / "run").manifest.learnt_held_out
    rig.assert_each_user_once(out / "candidates", out / "data")

    def results():
        kinds = ".safetensors", ".parquet", ".npy"
        files = [file for file in out.rglob("*") if file.suffix in kinds] + [out / "scores.json"]
        return {file: file.stat().st_mtime_ns for file in files}

    before = results()
    assert rig.finish(*job[:-2], log=log) == 0, log.read_text()
    assert results() == before


def test_workers_killed_in_an_epoch_and_in_a_checkpoint(
    shop_data, undisturbed, tmp_path, monkeypatch
):
    monkeypatch.setattr(runs, "fit", partial(faults.fit_and_die, tmp_path))
    drim_dist.train(shop_data, tmp_path / "run", workers=2, checkpoint_minutes=0, **rig.CALM)
    assert (tmp_path / "mid-epoch").exists()
    assert (tmp_path / "mid-checkpoint").exists()
    rig.assert_same_model(tmp_path / "run", undisturbed)


def test_a_sharded_export_survives_a_killed_worker(shop_run, shop_data, tmp_path, monkeypatch):
    drim_dist.export(shop_run, shop_data, tmp_path / "local")
    monkeypatch.setattr(candidates, "ExportPlan", faults.DyingPlan)
    drim_dist.export(shop_run, shop_data, tmp_path / "ray", workers=2, layout="sharded", shards=3)
    assert (tmp_path / "mid-export").exists()
    found, expected = (rig.read_export(tmp_path / name) for name in ("ray", "local"))
    assert found.drop_columns("score") == expected.drop_columns("score")


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"workers": 5}, "needs 5 CPUs, but the cluster has 4. Pass --workers 4"),
        ({"workers": "3:2"}, "Pass --workers 2:3"),
        ({"workers": 1, "device": "cuda"}, "the cluster has none"),
        ({"workers": 1, "preset": "paper-ours"}, "--set table_optimiser=adagrad"),
    ],
)
def test_bad_requests_are_refused_and_leave_nothing(shop_data, tmp_path, choices, message):
    with pytest.raises(InputError, match=message):
        drim_dist.train(shop_data, tmp_path / "run", **choices)
    assert not (tmp_path / "run").exists()


def test_a_busy_cluster_fails_at_the_deadline(shop_run, shop_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DRIM_DIST_WAIT_SECONDS", "1")
    missing = r"need 1 CPUs \(0 of 4 free\)"
    squatter = ray.util.placement_group([{"CPU": 4}])
    assert squatter.wait(60)
    try:
        with pytest.raises(DrimError, match=missing):
            drim_dist.train(shop_data, tmp_path / "run", workers=1)
        with pytest.raises(DrimError, match=missing):
            drim_dist.export(shop_run, shop_data, tmp_path / "export", workers=1)
    finally:
        ray.util.remove_placement_group(squatter)


def test_each_worker_gets_a_gpu_and_nccl_and_mistakes_are_not_retried(tmp_path, monkeypatch):
    """The GPUs are logical, and on another node than the driver. gloo stands in for NCCL."""
    asked, real = [], training.ProcessGroup
    monkeypatch.setattr(
        training, "ProcessGroup", lambda backend: asked.append(backend) or real(backend="gloo")
    )
    node = rig.node("--address=127.0.0.1:6379", "--num-cpus=4", "--num-gpus=2")
    fit = partial(faults.describe_and_refuse, tmp_path / "given")
    with rig.running(*node, log=tmp_path / "node.log"):
        rig.wait_for(lambda: ray.available_resources().get("GPU"))
        with pytest.raises(InputError, match=r"needs 3 GPUs.* the cluster has 2"):
            training.train_on_ray(fit, Hardware(workers=3), Location(tmp_path), "adam")
        with pytest.raises(InputError, match="The data is wrong"):
            training.train_on_ray(fit, Hardware(workers=2), Location(tmp_path), "adam")
    (attempt,) = map(json.loads, (tmp_path / "given").read_text().splitlines())
    assert asked == ["nccl"]
    assert sorted([int(gpu) for gpu in worker["gpus"]] for worker in attempt) == [[0], [1]]
    assert [worker["threads"] for worker in attempt] == [2, 2]
