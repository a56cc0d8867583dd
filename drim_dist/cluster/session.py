"""The connection to Ray: the cluster that a job was submitted to, or a quiet local one."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import ray
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.utils import get_num_cpus

from drim_dist.errors import DrimError
from drim_dist.progress import say

# Only batches of queries and candidates pass through Ray's object store.
_OBJECT_STORE_BYTES = 1 << 30


@contextmanager
def ray_session() -> Iterator[None]:
    """Be connected to Ray. Sessions nest, and only the outermost connects and disconnects.

    `RAY_ADDRESS` names the cluster, and `ray job submit` sets it. Without it, Ray starts here.
    """
    # Ray prints its notices on standard output, which we keep for results.
    with redirect_stdout(sys.stderr):
        if ray.is_initialized():
            yield
            return
        try:
            address = os.environ.get("RAY_ADDRESS", "local")
            _start_local() if address == "local" else _connect(address)
            yield
        finally:
            ray.shutdown()


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Set environment variables for a while. Ray has no other way to take some settings."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def _connect(address: str) -> None:
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise DrimError(
            f"Cannot use the Ray cluster in RAY_ADDRESS: {error} "
            "Unset RAY_ADDRESS to work on this machine alone."
        ) from None


def _start_local() -> None:
    """Start a Ray that listens on loopback and contacts nothing.

    Even with usage statistics off, Ray asks cloud metadata services where it runs, unless `HOME`
    holds `ray_bootstrap_config.yaml`. So Ray's own processes get a `HOME` that does. Workers get
    the real one back, and with it the user's cloud credentials.
    """
    say("Starting Ray on this machine.")
    home = Path.home()
    ensure_token_if_auth_enabled(create_token_if_missing=True)
    quiet_home = home / ".ray" / "drim-dist-home"
    quiet_home.mkdir(0o700, parents=True, exist_ok=True)
    (quiet_home / "ray_bootstrap_config.yaml").write_text("{}")
    ray_constants.ENABLE_RAY_CLUSTER = False  # Ray read the variable below when it was imported.
    with environment(
        HOME=str(quiet_home),
        RAY_AUTH_TOKEN_PATH=os.environ.get("RAY_AUTH_TOKEN_PATH", str(home / ".ray/auth_token")),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
    ):
        ray.init(
            "local",
            num_cpus=max(1, min(int(get_num_cpus(True)), len(os.sched_getaffinity(0)))),
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            runtime_env={"env_vars": {"HOME": str(home)}},
        )
