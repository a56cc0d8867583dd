"""The server's process: a socket, uvicorn, and a thread that watches for new models."""

import gc
import socket
import threading
from contextlib import ExitStack

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from drim_dist.errors import InputError
from drim_dist.serving.access import check_exposure, read_token
from drim_dist.serving.app import make_app
from drim_dist.serving.live import LiveModel
from drim_dist.serving.options import ServeOptions
from drim_dist.storage import Where

MAX_HEAD_BYTES = 1 << 20
KEEP_ALIVE_SECONDS = 75
"""Longer than load balancers keep an idle connection, so that they are the ones to close it."""
DRAIN_SECONDS = 10


class Server:
    """Once made, it has a warm model and accepts connections. `run` answers them."""

    def __init__(self, source: Where, options: ServeOptions) -> None:
        token = read_token(options.token_file)
        with ExitStack() as on_failure:
            self._socket = on_failure.enter_context(_bound(options.host, options.port, token))
            self.live = LiveModel(source, options)
            config = uvicorn.Config(
                make_app(self.live, token),
                http=_BoundedHeads,
                ws="none",
                lifespan="off",
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=DRAIN_SECONDS,
            )
            self._socket.listen(config.backlog)
            on_failure.pop_all()
        self._uvicorn, self._stopped = uvicorn.Server(config), threading.Event()
        host, port = self._socket.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self) -> None:
        """Serve until `stop`, SIGINT or SIGTERM, and finish the requests that are under way."""
        gc.freeze()  # Otherwise each full collection walks all of torch, while requests wait.
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        try:
            self._uvicorn.run([self._socket])
        finally:
            self._stopped.set()
            watcher.join(DRAIN_SECONDS)

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    def _watch(self) -> None:
        while not self._stopped.wait(self.live.options.poll_seconds):
            self.live.refresh()


class _BoundedHeads(HttpToolsProtocol):
    """uvicorn's fast parser would otherwise buffer a URL or headers of any length."""

    _head_bytes: int | None = None

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._head_bytes is not None and not self.transport.is_closing():
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"Headers may hold {MAX_HEAD_BYTES:,} bytes.")


def _bound(host: str, port: int, token: bytes | None) -> socket.socket:
    """A socket that does not listen yet, so a port in use is reported before the model loads."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])  # IPv4 first.
        check_exposure(str(address[0]), token)
        with socket.socket(family, kind, protocol) as bound:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(address)
            return bound.dup()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Pass another --host or --port."
        ) from None
