import threading
from contextlib import ExitStack

import httpx
import pytest

import drim_dist
from drim_dist.serving.options import TOKEN_VARIABLE, ServeOptions
from drim_dist.serving.server import Server
from tests.serving.nights import SMALL


@pytest.fixture(scope="session")
def other_run(shop_data, tmp_path_factory):
    """As good as `shop_run`, with other lists."""
    folder = tmp_path_factory.mktemp("other") / "run"
    drim_dist.train(shop_data, folder, seed=7, **SMALL)
    return folder


@pytest.fixture(scope="session")
def popular_run(shop_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("popular") / "run"
    drim_dist.train(shop_data, folder, model="popular")
    return folder


@pytest.fixture
def published(shop_run, shop_data, tmp_path):
    """A folder in which `shop_run` is live."""
    drim_dist.publish(shop_run, shop_data, to=tmp_path / "published")
    return tmp_path / "published"


@pytest.fixture
def serve(monkeypatch):
    """Starts a real server on a free loopback port, and returns a client of it."""
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    with ExitStack() as running:

        def start(source, **options):
            server = Server(source, ServeOptions(port=0, poll_seconds=0.02, **options))
            thread = threading.Thread(target=server.run)
            thread.start()
            running.callback(thread.join)
            running.callback(server.stop)
            client = httpx.Client(base_url=server.url, trust_env=False, timeout=120)
            return running.enter_context(client)

        yield start
