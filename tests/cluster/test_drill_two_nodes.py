"""The job on two nodes that share no disk, with everything on S3. `make drill` runs it."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import drim_dist
from drim_dist.data.generate import generate_log
from drim_dist.storage import Location
from tests.cluster import rig
from tests.storage.s3_server import CREDENTIALS, make_bucket

pytestmark = pytest.mark.drill

HEAD, SECOND, S3_PORT = "10.203.0.1", "10.203.0.2", 9000
SETTINGS = rig.CALM | {"epochs": 4, "batch_size": 512}
# The second node waits for its end of the link, then hides the head's files from itself.
SECOND_NODE = f"""
until ip link set far up 2> /dev/null; do sleep 0.1; done
ip link set lo up
ip address add {SECOND}/32 dev far
ip route add {HEAD} dev far
mount -t tmpfs own "$RAY_TMPDIR"
"$@"
"""


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.fixture(scope="module")
def head(isolated, tmp_path_factory):
    """A head with two CPUs and an S3 server. Its address outlives each link to a second node."""
    logs, disk = tmp_path_factory.mktemp("nodes"), Path(os.environ["RAY_TMPDIR"]) / "node"
    disk.mkdir()
    settings = CREDENTIALS | {
        "AWS_ENDPOINT_URL": f"http://{HEAD}:{S3_PORT}",
        "AWS_ENDPOINT_URL_S3": f"http://{HEAD}:{S3_PORT}",
        "DRIM_DIST_CACHE": str(disk / "cache"),
        "RAY_TMPDIR": str(disk),
    }
    s3 = sys.executable, "-m", "moto.server", "--host", HEAD, "--port", S3_PORT
    node = rig.node("--head", "--num-cpus=2", address=HEAD)
    # torch looks up the name of each peer, which must not take it to a DNS server.
    peers = [f"{form}{address} node" for address in (HEAD, SECOND) for form in ("", "::ffff:")]
    (logs / "hosts").write_text("\n".join([Path("/etc/hosts").read_text(), *peers, ""]))
    subprocess.run(["mount", "--bind", logs / "hosts", "/etc/hosts"], check=True)
    ip("link add anchor type veth peer name spare")
    ip(f"address add {HEAD}/32 dev anchor")
    ip("link set anchor up")
    ip("link set spare up")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        with rig.running(*s3, log=logs / "s3"), rig.running(*node, log=logs / "head"):
            rig.wait_for(lambda: rig.listens(HEAD, S3_PORT))
            rig.wait_for(lambda: "--block" in (logs / "head").read_text())
            yield Location(make_bucket(settings["AWS_ENDPOINT_URL"]))
    ip("link delete anchor")
    subprocess.run(["umount", "/etc/hosts"], check=True)


@pytest.fixture(scope="module")
def events(head):
    generate_log(head / "log", num_users=2500, num_items=1000, mean_length=14)
    return head / "log" / "events.parquet"


@contextmanager
def second_node(log):
    """Killing the process that this yields takes the whole node and its link at once."""
    apart = "unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"
    node = rig.node(f"--address={HEAD}:6379", "--num-cpus=2", address=SECOND)
    with rig.running(*apart, "sh", "-ec", SECOND_NODE, "node", *node, log=log) as process:
        rig.wait_for(psutil.Process(process.pid).children)
        rig.wait_for(lambda: "near" not in psutil.net_if_stats())
        ip(f"link add near type veth peer name far netns {process.pid}")
        ip("link set near up")
        ip(f"route add {SECOND} dev near src {HEAD}")
        rig.wait_for(lambda: "--block" in log.read_text())
        yield process
        process.kill()
    subprocess.run(["ip", "link", "delete", "near"], check=False, capture_output=True)


def is_training(out):
    return len((out / "run/checkpoints/model").children()) > 1


def is_exporting(out):
    return (out / "candidates/part-00000.parquet").exists()


@pytest.mark.parametrize(
    ("workers", "kill_when", "notice"),
    [
        pytest.param("1:2", is_training, "back to its last checkpoint", id="elastic training"),
        pytest.param("2", is_exporting, "shared out again", id="export"),
        pytest.param("2", is_training, "back to its last checkpoint", id="fixed training"),
        pytest.param("2", None, None, id="undisturbed"),
    ],
)
def test_the_job_finishes(head, events, tmp_path, workers, kill_when, notice):
    out, log = head / tmp_path.name, tmp_path / "job.log"
    choices = f"--workers={workers}", "--top-n=1000", "--min-count=1", *rig.flags(SETTINGS)
    submit = rig.RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--"
    command = *submit, *rig.JOB, events, "--out", out, "--no-refresh", *choices
    with second_node(tmp_path / "node.log") as node, rig.running(*command, log=log) as job:
        if kill_when:
            rig.wait_for(lambda: kill_when(out) or job.poll() is not None, pause=0.1)
            node.kill()
        assert job.wait(900) == 0, log.read_text()

    said = log.read_text()
    assert notice in said if notice else not re.search("orker( \\d+)? failed", said)
    rig.assert_each_user_once(out / "candidates", out / "data")
    drim_dist.train(out / "data", tmp_path / "undisturbed", **SETTINGS)
    rig.assert_same_model(out / "run", tmp_path / "undisturbed")

    secret = CREDENTIALS["AWS_SECRET_ACCESS_KEY"].encode()
    ray_logs = Path(os.environ["RAY_TMPDIR"]).glob("ray/session_latest/logs/**/*.*")
    records = [log, *filter(Path.is_file, ray_logs), out / "job.json", out / "run/run.json"]
    records += [out / "data/prepare.json", out / "candidates/_manifest.json"]
    assert [str(each) for each in records if secret in each.read_bytes()] == []
