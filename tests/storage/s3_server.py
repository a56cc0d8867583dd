"""A real S3 server on loopback, for tests to import."""

import uuid

import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

from drim_dist.storage import Location

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-for-logs-7f3a"}


def make_bucket(endpoint):
    name = uuid.uuid4().hex
    key, secret = CREDENTIALS.values()
    fs.S3FileSystem(
        access_key=key,
        secret_key=secret,
        region="us-east-1",
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    ).create_dir(name)
    return f"s3://{name}"


@pytest.fixture(scope="module")
def s3_server():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch, tmp_path):
    """An empty folder in a new bucket."""
    settings = {
        "AWS_ENDPOINT_URL": s3_server,
        "AWS_ENDPOINT_URL_S3": s3_server,
        "AWS_EC2_METADATA_DISABLED": "true",
        "DRIM_DIST_CACHE": str(tmp_path / "cache"),
    }
    for name, value in (CREDENTIALS | settings).items():
        monkeypatch.setenv(name, value)
    return Location(make_bucket(s3_server)) / "folder"
