"""The slow faults on one machine. `make drill` runs them."""

import ipaddress
import os
import re
import select
import shutil
import signal
import socket
import subprocess

import psutil
import pytest

import drim_dist
from drim_dist.errors import DrimError, InputError
from tests.cluster import rig

pytestmark = [pytest.mark.drill, pytest.mark.usefixtures("isolated")]

LONG = rig.CALM | {"epochs": 5}


def train(data, run, *more):
    return *rig.DRIM_DIST, "train", data, "--out", run, *rig.flags(LONG), *more


def last_step(run):
    receipts = run.glob("checkpoints/model/*/receipt.json")
    return max((int(each.parent.name.rpartition("-")[2]) for each in receipts), default=0)


def test_a_local_ray_is_quiet_and_ctrl_c_leaves_nothing(shop_data, tmp_path):
    """It gets a bare home and none of the settings that keep the tests' own clusters quiet."""
    run, trace, log, home = (tmp_path / name for name in ("run", "trace", "log", "home"))
    home.mkdir()
    bare = [
        f"--unset={name}" for name in os.environ if re.match("RAY_(?!TMPDIR|worker_niceness)", name)
    ]
    tracer = "strace", "-DDD", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmmsg", "-s0"
    bare.append("--default-signal=INT")  # A shell has its background jobs ignore Ctrl-C.
    command = "env", *bare, *tracer, "-o", trace, *train(shop_data, run, "--epochs=999")
    before = set(psutil.pids())
    proxy = socket.create_server(("127.0.0.1", 0))  # Any HTTP request for the outside lands here.
    proxies = dict.fromkeys(
        ["http_proxy", "https_proxy"], "http://{}:{}".format(*proxy.getsockname())
    )
    env = proxies | {"HOME": str(home), "no_proxy": "127.0.0.1,localhost"}
    with proxy, rig.running(*command, "--workers=2", log=log, env=env) as driver:
        rig.wait_for(lambda: last_step(run) or driver.poll() is not None)
        assert driver.poll() is None, log.read_text()
        listeners = [each for each in psutil.net_connections() if each.status == "LISTEN"]
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.wait(120) == 130, log.read_text()
        rig.wait_for(lambda: set(psutil.pids()) <= before, seconds=30)
        assert not select.select([proxy], [], [], 0)[0]

    contacted = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert listeners
    assert contacted
    addresses = {*contacted, *(each.laddr.ip for each in listeners)}
    plain = {ipaddress.ip_address(each.removeprefix("::ffff:")) for each in addresses}
    assert [each for each in plain if not each.is_loopback] == []


def test_killed_drivers_resume_on_three_workers_then_locally(cluster, shop_data, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    for workers in (2, 3):
        reached = last_step(run)
        with rig.running(*train(shop_data, run, f"--workers={workers}"), log=log) as driver:
            rig.wait_for(lambda: last_step(run) > reached)  # noqa: B023
            with pytest.raises(InputError, match="Another process"):
                drim_dist.train(shop_data, run, **LONG)
            driver.kill()
    assert not (run / "model").exists()
    drim_dist.train(shop_data, run, **LONG)
    assert "Resuming from step" in log.read_text()
    drim_dist.train(shop_data, tmp_path / "undisturbed", **LONG)
    rig.assert_same_model(run, tmp_path / "undisturbed")


def test_a_job_submitted_with_its_code_refuses_a_relative_out(cluster, shop_log, tmp_path):
    log = tmp_path / "log"
    submit = rig.RAY, "job", "submit", "--working-dir", rig.ROOT, "--"
    job = rig.JOB[0], "jobs/train_ours.py", shop_log / "events.parquet", "--out", "here"
    assert rig.finish(*submit, *job, log=log) != 0
    assert "here is a relative path" in log.read_text()


def test_the_export_job_equals_a_local_export(cluster, shop_run, shop_data, tmp_path):
    job = rig.JOB[0], rig.ROOT / "jobs/export_candidates.py", shop_run, shop_data, "--workers=2"
    log, submit = tmp_path / "log", (rig.RAY, "job", "submit", "--")
    assert rig.finish(*submit, *job, "--out", tmp_path / "ray", log=log) == 0, log.read_text()
    drim_dist.export(shop_run, shop_data, tmp_path / "local")
    assert rig.read_export(tmp_path / "ray") == rig.read_export(tmp_path / "local")


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_named_and_loses_nothing(small_disk, shop_run, shop_data, tmp_path):
    run, log, filler = small_disk / "run", tmp_path / "log", small_disk / "filler"
    drim_dist.export(shop_run, shop_data, small_disk / "yesterday")
    yesterday = rig.read_export(small_disk / "yesterday")
    with rig.running(*train(shop_data, run), log=log) as driver:
        rig.wait_for(lambda: last_step(run), pause=0.005)
        driver.kill()
    saved = last_step(run)
    filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - 20_000))

    assert rig.finish(*train(shop_data, run), log=log) == 1
    assert re.search("error: The disk .* is full", log.read_text())
    assert "Traceback" not in log.read_text()
    with pytest.raises(DrimError, match="is full"):
        drim_dist.export(shop_run, shop_data, small_disk / "today")
    assert last_step(run) == saved
    assert rig.read_export(small_disk / "yesterday") == yesterday
    assert not (small_disk / "today" / "_manifest.json").exists()

    filler.unlink()
    for folder in (run, tmp_path / "undisturbed"):
        drim_dist.train(shop_data, folder, **LONG)
    rig.assert_same_model(run, tmp_path / "undisturbed")
