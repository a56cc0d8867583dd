"""Check and time everything that needs a GPU, in under ten minutes on an H100.

It needs the package's own dependencies, pytest, hypothesis and psutil, but no Ray, TorchRec or
faiss. Without a GPU, a --scale of 0.01 or less rehearses the same steps on the CPU.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch

import drim_dist
from benchmarks.harness import ROOT, Bench, Row, main, of_arithmetic_limit
from benchmarks.routing import FULL, TRAINED, Work
from benchmarks.training import NUM_ITEMS, NUM_USERS, prepared
from drim_dist.models.saved import SavedModel
from drim_dist.ragged import Ragged
from drim_dist.retrieval.exact import TorchIndex
from drim_dist.retrieval.search import retrieve
from drim_dist.training.replay import Replay

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU = DEVICE == "cuda"
REHEARSAL_SCALE = 0.01
ROUTING_EXAMPLES = 8192
TRAINING_BATCHES, TRAINING_GOAL = (1024, 16384, 65536), 5e6
SEARCH_USERS, SEARCH_BLOCK, SEARCH_GOAL = 1_100_000, 50_000, 60
TESTS = "tests/ops/test_routing.py"


def run(bench: Bench) -> Iterator[Row]:
    if not ON_GPU and bench.scale > REHEARSAL_SCALE:
        sys.exit(f"torch finds no GPU. Pass --scale {REHEARSAL_SCALE} to rehearse on the CPU.")
    yield Row(f"parity tests on {torch.cuda.get_device_name() if ON_GPU else 'the CPU'}", _test())
    yield from _routing(bench)
    yield _search(bench)
    yield from _training(bench)


def _test() -> float:
    """Each new shape compiles kernels of its own, which is most of this time."""
    chosen = ("-m", "gpu") if ON_GPU else ("-k", "numba and usual")
    command, start = [sys.executable, "-m", "pytest", "-q", *chosen, TESTS], time.perf_counter()
    subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)
    return time.perf_counter() - start


def _routing(bench: Bench) -> Iterator[Row]:
    """Launched from Python, a call this short is mostly overhead. Training replays a graph."""
    launches = {"launched": lambda way: way} | ({"replayed": _replayed} if ON_GPU else {})
    for shape in FULL, TRAINED:
        work = Work(shape, bench.scaled(ROUTING_EXAMPLES), DEVICE)
        peers = [("eager", work.theirs(compiled=False), 5)]
        if not bench.skip_peers:
            peers.append(("torch.compile", work.theirs(compiled=True), 2))
        for how, launch in launches.items():
            ours = work.milliseconds(launch(work.ours))
            for peer, way, target in peers:
                theirs = work.milliseconds(launch(way))
                yield Row(
                    f"{shape}, {how}", ours, peer, theirs, "ms", target, limit=work.limit(ours)
                )


def _replayed(way: Callable[[], object]) -> Replay:
    replay = Replay(lambda _: way())
    while replay.graph is None:
        replay()
    return replay


def _search(bench: Bench) -> Row:
    """Each user leaves out 50 seen items. At twice the goal it stops, and scales its time up."""
    num_users, num_items = bench.scaled(SEARCH_USERS), bench.scaled(NUM_ITEMS)
    size, shape = bench.scaled(SEARCH_BLOCK), FULL
    index = TorchIndex(torch.randn(num_items, shape.dimension, device=DEVICE))
    interests = torch.randn(size, shape.num_interests, shape.dimension)
    active = np.ones(interests.shape[:2], bool)
    seen = np.random.default_rng(0).integers(num_items, size=size * shape.length, dtype=np.int32)
    excluded = Ragged.from_lengths(seen, np.full(size, shape.length))
    start, num_done = time.perf_counter(), 0
    while num_done < num_users and time.perf_counter() - start < 2 * SEARCH_GOAL:
        retrieve(index, interests, active, excluded, 100)
        num_done += size
    seconds = (time.perf_counter() - start) * num_users / num_done
    flops = 2 * num_users * num_items * shape.num_interests * shape.dimension
    return Row(
        f"exact top 100, {num_users:,} users, {num_items:,} items",
        seconds,
        "the goal",
        SEARCH_GOAL,
        target=1,
        peak_bytes=_take_peak_bytes(),
        limit=of_arithmetic_limit(flops, seconds, DEVICE),
        note=f"timed on {num_done:,} users",
    )


def _training(bench: Bench) -> Iterator[Row]:
    """The second epoch is timed, since the first compiles."""
    data = prepared(bench, bench.scaled(NUM_USERS), bench.scaled(NUM_ITEMS))
    for size in TRAINING_BATCHES:
        with bench.scratch() as out:
            choices = {"preset": "paper-ours", "interests": 4, "epochs": 2, "batch_size": size}
            drim_dist.train(data, out, device=DEVICE, **choices)
            manifest = SavedModel.of_run(out).manifest
        first, last = (next(at for at in manifest.curve if at.epoch == epoch) for epoch in (1, 2))
        yield Row(
            f"train paper-ours, {manifest.num_items:,} items, batch {size:,}",
            manifest.num_examples / 2 / (last.seconds - first.seconds),
            "the goal",
            TRAINING_GOAL,
            "examples/s",
            1,
            _take_peak_bytes(),
            note=f"loss {first.loss:.3f}, then {last.loss:.3f}",
        )


def _take_peak_bytes() -> int | None:
    """The most device memory in use since the last call."""
    if not ON_GPU:
        return None
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return peak


if __name__ == "__main__":
    main(run)
