"""What the server tells Prometheus."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from drim_dist.serving.answering import Answer, label
from drim_dist.serving.live import LiveModel

BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)
PATHS = frozenset({"/recommend", "/recommend/batch", "/health", "/metrics"})
"""Any other path counts as `other`, so that clients cannot multiply the series."""


class Metrics:
    def __init__(self, live: LiveModel) -> None:
        self.live, self.registry = live, CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(self)
        seconds = Histogram(
            "drim_request_seconds",
            "The time to answer.",
            ["path", "status"],
            registry=self.registry,
            buckets=BUCKETS,
        )
        self._seconds: Callable[[str, int], Histogram] = cache(seconds.labels)
        lists = Counter("drim_lists", "Lists served.", ["kind"], registry=self.registry)
        self._lists = {False: lists.labels("personal"), True: lists.labels("fallback")}

    def count(self, answers: Iterable[Answer]) -> None:
        for answer in answers:
            self._lists[answer["fallback"]].inc()

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("drim_model", "The model in service.", label(self.live.recommender))
        stale = GaugeMetricFamily("drim_stale", "1 if a change failed to load.", labels=["part"])
        for part in ("model", "lists"):
            stale.add_metric([part], part in self.live.stale)
        yield stale

    def timing(self, app: ASGIApp) -> ASGIApp:
        """Middleware that records every request."""

        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            started, status = time.perf_counter(), 500

            async def note_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, note_status)
            finally:
                path = scope["path"] if scope["path"] in PATHS else "other"
                self._seconds(path, status).observe(time.perf_counter() - started)

        return timed
