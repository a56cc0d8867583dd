"""`serve` with a million items, on loopback, beside a bare faiss search and an empty request."""

import json
import selectors
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import faiss
import numpy as np
import psutil

from benchmarks.export import RECIPES, faiss_twin, prepared, trained
from benchmarks.harness import DRIM_DIST, ROOT, Bench, Row, main
from drim_dist.data.dataset import Dataset
from drim_dist.recommender import Recommender, Request

NUM_USERS, NUM_CLIENTS, BATCH_SIZE = 2_000, 32, 250
TOP_NS = (10, 100)
BLOCK = 100
"""The timings take turns every this many users, so that a busy moment falls on all of them."""

Address = tuple[str, int]
EMPTY = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


def run(bench: Bench) -> Iterator[Row]:
    dataset = Dataset(prepared(bench))
    users = np.random.default_rng(0).permutation(dataset.num_users)[:NUM_USERS]
    lists = dataset.histories.select(users).tolist()
    histories = [dataset.item_ids.take(rows).to_pylist() for rows in lists]
    for recipe in RECIPES:
        yield from _rows(trained(bench, recipe), recipe, histories)


def _rows(folder: Path, recipe: str, histories: list[list[Any]]) -> Iterator[Row]:
    recommender = Recommender.load(folder, device="cpu")
    index, shape = faiss_twin(recommender), recommender.model.manifest
    interests = recommender.interests(recommender.vocabulary.match([*map(Request, histories)]))
    queries = [vectors[active] for vectors, active in zip(*interests, strict=True)]
    model = f"{recipe}, {shape.num_items:,} items, D={shape.dimension}"
    faiss.omp_set_num_threads(1)  # As in the server. Idle threads would spin on its core.
    start = time.perf_counter()
    with _serving(folder) as (address, server):
        yield Row(f"serve, time to ready, {model}", time.perf_counter() - start)
        for top_n in TOP_NS:
            questions = [{"history": history, "top_n": top_n} for history in histories]
            work = f"top {top_n}, {model}"
            yield _latency(work, address, questions, queries, index)
            yield from _throughput(work, address, questions, server)


def _latency(
    work: str, address: Address, questions: list[dict], queries: list[np.ndarray], index: Any
) -> Row:
    requests, top_n = [_post("/recommend", each) for each in questions], questions[0]["top_n"]
    ours, empty, search = [], [], []
    with _Client(address) as client:
        for block in (slice(at, at + BLOCK) for at in range(0, len(requests), BLOCK)):
            ours += _milliseconds(client.ask, requests[block])
            empty += _milliseconds(client.ask, [EMPTY] * BLOCK)
            search += _milliseconds(lambda vectors: index.search(vectors, top_n), queries[block])
    note = (
        f"p99 {np.quantile(ours, 0.99):.2f} ms, {1000 / np.mean(ours):,.0f} requests/s; "
        f"faiss {np.median(search):.2f} ms, empty {np.median(empty):.2f} ms"
    )
    peer, floor = "faiss + an empty request", float(np.median(search) + np.median(empty))
    return Row(f"serve p50, {work}", float(np.median(ours)), peer, floor, "ms", 0.5, note=note)


def _throughput(
    work: str, address: Address, questions: list[dict], server: psutil.Process
) -> Iterator[Row]:
    start = time.perf_counter()
    waits = _at_once(address, [_post("/recommend", each) for each in questions])
    rate = len(waits) / (time.perf_counter() - start)
    note = f"p50 {np.median(waits):.1f} ms, p99 {np.quantile(waits, 0.99):.1f} ms"
    yield Row(f"serve, {NUM_CLIENTS} clients, {work}", rate, unit="requests/s", note=note)
    batches = [
        _post("/recommend/batch", {"requests": questions[at : at + BATCH_SIZE]})
        for at in range(0, len(questions), BATCH_SIZE)
    ]
    with _Client(address) as client:
        rate = 1000 * len(questions) / sum(_milliseconds(client.ask, batches))
    memory = server.memory_full_info().pss
    yield Row(f"serve, batches of {BATCH_SIZE}, {work}", rate, unit="users/s", peak_bytes=memory)


def _at_once(address: Address, requests: list[bytes]) -> list[float]:
    """Each request's milliseconds, with every client sending its next as soon as it can."""
    waits: list[float] = []
    unsent = iter(requests)
    with ExitStack() as clients, selectors.DefaultSelector() as selector:
        for _ in range(min(NUM_CLIENTS, len(requests))):
            client = clients.enter_context(_Client(address))
            selector.register(client.socket, selectors.EVENT_READ, client)
            client.send(next(unsent))
        while len(waits) < len(requests):
            for key, _ in selector.select():
                key.data.receive()
                waits.append(1000 * (time.perf_counter() - key.data.sent_at))
                if request := next(unsent, None):
                    key.data.send(request)
    return waits


class _Client(ExitStack):
    """One kept connection. An HTTP library's own time would pad both sides of the ratio."""

    def __init__(self, address: Address) -> None:
        super().__init__()
        self.socket = self.enter_context(socket.create_connection(address))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self.enter_context(self.socket.makefile("rb"))

    def ask(self, request: bytes) -> None:
        self.send(request)
        self.receive()

    def send(self, request: bytes) -> None:
        self.sent_at = time.perf_counter()
        self.socket.sendall(request)

    def receive(self) -> None:
        if b" 200 " not in (status := self._replies.readline()):
            raise RuntimeError(f"The server answered {status!r}.")
        headers = dict(line.split(b": ", 1) for line in iter(self._replies.readline, b"\r\n"))
        self._replies.read(int(headers[b"content-length"]))


@contextmanager
def _serving(folder: Path) -> Iterator[tuple[Address, psutil.Process]]:
    command = [*DRIM_DIST, "serve", str(folder), "--port", "0", "--device", "cpu", "--json"]
    with psutil.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as server:
        try:
            url = urlsplit(json.loads(server.stdout.readline())["url"])
            yield (url.hostname, url.port), server
        finally:
            server.terminate()


def _post(path: str, content: Any) -> bytes:
    body = json.dumps(content)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


def _milliseconds(call: Callable[[Any], object], arguments: Sequence[Any]) -> list[float]:
    times = []
    for argument in arguments:
        start = time.perf_counter()
        call(argument)
        times.append(1000 * (time.perf_counter() - start))
    return times


if __name__ == "__main__":
    main(run)
