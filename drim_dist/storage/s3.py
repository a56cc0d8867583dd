"""S3 addresses, clients, and the local cache of downloads."""

import hashlib
import os
import re
import shutil
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock
from pyarrow import fs

from drim_dist.errors import InputError

# A download this recent may be about to be opened, so it stays even when the cache is full.
_IN_USE_SECONDS = 600


def checked_address(address: str) -> str:
    """Refuse what is not a plain `s3://bucket/key`, without repeating any secret in it."""
    scheme, _, path = address.partition("://")
    if re.search(r"^[^/]*[:@]|\?\w+=", path):
        raise InputError(
            "An address may hold only a bucket and a key, because addresses reach logs. Set "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL in the environment."
        )
    if scheme != "s3" or not path.partition("/")[0]:
        raise InputError(f"{address} is neither a path nor an s3://bucket/key address.")
    return address.rstrip("/")


def filesystem(bucket: str) -> fs.S3FileSystem:
    """A client with the environment's endpoint, region and credentials."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return _client(bucket, endpoint, region)


@cache
def _client(bucket: str, endpoint: str | None, region: str | None) -> fs.S3FileSystem:
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    retries = fs.AwsStandardS3RetryStrategy(max_attempts=5)
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, retry_strategy=retries)


def download(client: fs.FileSystem, path: str) -> Path:
    """A local copy of the object's current version. Processes on one machine share it."""
    with client.open_input_file(path) as file:
        version = hashlib.sha256(path.encode() + file.metadata()["ETag"]).hexdigest()
    root = Path(os.environ.get("DRIM_DIST_CACHE") or Path.home() / ".cache" / "drim-dist")
    entry = root / "downloads" / version
    copy = entry / "whole" / path.rpartition("/")[2]
    copy.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry / "lock"):
        entry.touch()
        if not copy.exists():
            fs.copy_files(path, str(entry / "draft"), source_filesystem=client)
            (entry / "draft").replace(copy)
            _trim(entry.parent, float(os.environ.get("DRIM_DIST_CACHE_GB", "20")) * 1e9)
    return copy


def _trim(downloads: Path, budget: float) -> None:
    """Delete the least recently used downloads that do not fit in `budget` bytes."""
    with suppress(FileNotFoundError):  # Another process is trimming.
        entries = [(entry.stat().st_mtime, entry) for entry in downloads.iterdir()]
        for used_at, entry in sorted(entries, reverse=True):
            budget -= sum(file.stat().st_size for file in entry.rglob("*") if file.is_file())
            if budget < 0 and time.time() - used_at > _IN_USE_SECONDS:
                shutil.rmtree(entry)
