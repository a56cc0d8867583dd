"""Training: an epoch at the paper's shape against its peers, then every model and start-up."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

import drim_dist
from benchmarks.eager import PaperModel
from benchmarks.harness import (
    DRIM_DIST,
    ROOT,
    Bench,
    Row,
    best_seconds,
    main,
    of_arithmetic_limit,
    peer_python,
    time_process,
)
from drim_dist.config import LARGE_LOG, PRESETS, ModelName, Settings
from drim_dist.data.dataset import Dataset
from drim_dist.training.examples import Examples
from drim_dist.training.world import World

NUM_USERS, NUM_ITEMS = 160_000, 1_000_000
SMALL_USERS, SMALL_ITEMS = 1_500, 2_000
PAPER = Settings(**LARGE_LOG | PRESETS["paper-ours"], num_interests=4)
PAPER_FLAGS = ("--preset", "paper-ours", "--interests", 4, "--epochs", 1, "--device", "cpu")
EAGER_BATCHES, EAGER_EXAMPLES = (1024, 2048, 4096, 8192), 100_000
RECHUB = ("torch==2.13.0", "torch-rechub==0.9.0")
RECHUB_BATCHES = (2048, 8192, 16384, 32768)
LEARNING_EPOCHS = 3


def run(bench: Bench) -> Iterator[Row]:
    small = prepared(bench, bench.scaled(SMALL_USERS, 200), SMALL_ITEMS, "leave-one-out")
    yield from _paper_shape(bench)
    yield from _every_model(bench, small)
    yield from _learning(bench, small)
    yield from _start_up(bench)


def prepared(bench: Bench, num_users: int, num_items: int, split: str = "none") -> Path:
    """A generated dataset whose catalogue holds every item, with events or not."""

    def make(out: Path) -> None:
        log = bench.log(num_users, num_items)
        items = str(log / "items.parquet")
        drim_dist.prepare(log / "events.parquet", out, items=items, min_count=1, split=split)

    return bench.kept(f"training-data-{num_users}-users-{num_items}-items-{split}", make)


def warm_up(bench: Bench, **choices: Any) -> None:
    """Compile the kernels that these settings use, so that no timed run does."""
    _train(bench, prepared(bench, 200, 400, "leave-one-out"), epochs=1, **choices)


def _train(bench: Bench, data: Path, **choices: Any) -> dict[str, Any]:
    with bench.scratch() as folder:
        return drim_dist.train(data, folder / "run", device="cpu", **choices)


def _paper_shape(bench: Bench) -> Iterator[Row]:
    """Our time is the whole process. The peers' rates count only their steps."""
    data = prepared(bench, bench.scaled(NUM_USERS, 200), bench.scaled(NUM_ITEMS, 400))
    dataset = Dataset(data)
    warm_up(bench, preset="paper-ours")
    with bench.scratch() as folder:
        ours = time_process(*DRIM_DIST, "train", data, "--out", folder, *PAPER_FLAGS, "--json")
    count, steps_rate = ours.json["num_examples"], ours.json["examples_per_second"]
    work = f"train paper-ours, {dataset.num_items:,} items, {count:,} examples"
    limit = of_arithmetic_limit(count * _flops_per_example(dataset), ours.seconds)

    def row(peer: str, rates: dict[Any, float], target: float) -> Row:
        size = max(rates, key=rates.__getitem__)
        note = f"their best batch is {size}; our steps alone: {steps_rate:,.0f}/s"
        rate = count / ours.seconds
        return Row(
            work, rate, peer, rates[size], "examples/s", target, ours.peak_bytes, limit, note
        )

    for peer, span in ("tuned eager", 1), ("tuned eager, on our shared histories", PAPER.span):
        yield row(
            peer, {size: _eager_rate(bench, dataset, size, span) for size in EAGER_BATCHES}, 5
        )
    if not bench.skip_peers:
        script, sizes = ROOT / "benchmarks/peers/rechub_mind.py", map(bench.scaled, RECHUB_BATCHES)
        theirs = time_process(
            peer_python("rechub", RECHUB), script, data, dataset.num_items, *sizes
        )
        yield row("torch-rechub 0.9.0 MIND", theirs.json, 20)


def _flops_per_example(dataset: Dataset) -> float:
    """Routing's six products, the MLP on every interest, and both its passes on the one picked."""
    training = dataset.training
    depths = np.arange(training.lengths.sum()) - training.starts[training.owners()]
    mean_length = depths[depths > 0].clip(max=PAPER.history_length).mean()
    count, width = PAPER.num_interests, PAPER.dimension
    return 2 * (6 * mean_length * count * width + (count + 3) * 4 * width**2)


def _eager_rate(bench: Bench, dataset: Dataset, batch_size: int, span: int) -> float:
    """With a span of 1, examples are shuffled one by one, as is usual."""
    settings = PAPER.model_copy(update={"batch_size": batch_size, "span": span})
    examples = Examples(dataset.training, settings, World())
    examples.shuffle(0)
    model = PaperModel(settings, dataset.num_users, dataset.num_items)
    item_rows = torch.from_numpy(dataset.item_rows)

    def take_steps(count: int) -> float:
        start = time.perf_counter()
        for step in range(count):
            within = step % examples.steps_per_epoch
            batch = examples.batch(torch.tensor(within), examples.num_events[within])
            model.step(batch, item_rows[batch.events])
        return count * examples.batch_size / (time.perf_counter() - start)

    take_steps(2)
    return take_steps(bench.scaled(EAGER_EXAMPLES // batch_size))


def _every_model(bench: Bench, data: Path) -> Iterator[Row]:
    warm_up(bench)
    for model in (name for name in get_args(ModelName) if name != "popular"):
        ours, theirs = (
            _train(bench, data, model=model, epochs=1, kernels=kernels)["examples_per_second"]
            for kernels in ("auto", "reference")
        )
        yield Row(
            f"steps of {model}, default recipe", ours, "its reference", theirs, "examples/s", 1
        )


def _learning(bench: Bench, data: Path) -> Iterator[Row]:
    """The same seed and batches, so that any gap comes from the kernels."""

    def hit_rate(preset: str, kernels: str) -> float:
        with bench.scratch() as run:
            choices = {"preset": preset, "kernels": kernels, "epochs": LEARNING_EPOCHS}
            drim_dist.train(data, run, device="cpu", **choices)
            return drim_dist.evaluate(run, data, top_n="50", device="cpu")["hit_rate@50"]

    for preset in "default", "paper-ours":
        ours, theirs = hit_rate(preset, "auto"), hit_rate(preset, "reference")
        work = f"{preset} after {LEARNING_EPOCHS} epochs on a generated log"
        yield Row(work, ours, "its reference", theirs, "HR@50", 0.95, is_score=True)


def _start_up(bench: Bench) -> Iterator[Row]:
    yield Row("drim-dist --help", best_seconds(lambda: time_process(*DRIM_DIST, "--help")))
    command = (*DRIM_DIST, "train", prepared(bench, 200, 400), "--epochs", 1, "--json", "--out")
    with bench.scratch() as folder:
        empty_cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
        first, second = (time_process(*command, folder / name, env=empty_cache) for name in "ab")
    yield Row(
        "a tiny train, second run", second.seconds, "the first, which compiles", first.seconds
    )


if __name__ == "__main__":
    main(run)
