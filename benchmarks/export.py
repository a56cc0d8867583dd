"""`export` of each user's top 100 among a million items, beside bare faiss search."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

import drim_dist
from benchmarks.harness import (
    DRIM_DIST,
    Bench,
    Row,
    best_seconds,
    main,
    of_arithmetic_limit,
    time_process,
)
from drim_dist.models.saved import SavedModel
from drim_dist.recommender import Recommender
from drim_dist.retrieval.partitioning import INDEX_FILE, partition_of

NUM_USERS, NUM_ITEMS, TOP_N = 400_000, 1_000_000, 100
EXACT_USERS = 10_000
RECIPES: dict[str, dict[str, Any]] = {
    "paper-ours": {"preset": "paper-ours", "interests": 4},
    "default": {},
}


def run(bench: Bench) -> Iterator[Row]:
    for recipe in RECIPES:
        yield from _rows(bench, recipe)


def prepared(bench: Bench, limit: int = NUM_USERS) -> Path:
    """The generated log's first users."""
    num_users, num_items = bench.scaled(NUM_USERS), bench.scaled(NUM_ITEMS)
    events, limit = bench.log(num_users, num_items) / "events.parquet", min(limit, num_users)

    def make(out: Path) -> None:
        drim_dist.prepare(events, out, where=f"user_id <= {limit}", min_count=1, split="none")

    return bench.kept(f"export-data-{limit}-users-{num_items}-items", make)


def trained(bench: Bench, recipe: str = "default") -> Path:
    """A run of one epoch. An approximate index is only as fast as real vectors let it be."""
    data = prepared(bench)
    return bench.kept(
        f"{data.name}-{recipe}", lambda out: drim_dist.train(data, out, epochs=1, **RECIPES[recipe])
    )


def faiss_twin(recommender: Recommender) -> Any:
    """The recommender's index as faiss's own: flat, or the same clusters at the same recall."""
    import faiss

    model, partition = recommender.model, recommender.catalogue.partition
    vectors, dimension = model.item_vectors(), model.manifest.dimension
    if partition is None:
        return _flat(vectors)
    quantiser, clusters = _flat(partition.centres), partition.clusters.astype(np.int64)
    index = faiss.IndexIVFFlat(quantiser, dimension, quantiser.ntotal, faiss.METRIC_INNER_PRODUCT)
    index.add_core(len(vectors), faiss.swig_ptr(vectors), None, faiss.swig_ptr(clusters))
    sample = [array[:100] for array in model.sample_interests]
    exact = _merged(_flat(vectors), *sample)
    while index.nprobe < index.nlist and _recall(exact, _merged(index, *sample)) < partition.recall:
        index.nprobe += max(1, index.nprobe // 4)
    return index


def _rows(bench: Bench, recipe: str) -> Iterator[Row]:
    folder = trained(bench, recipe)
    model = SavedModel.of_run(folder)
    shape = model.manifest
    work = f"{recipe}, {shape.num_items:,} items, K={shape.num_interests}, D={shape.dimension}"
    (model.location / INDEX_FILE).remove()
    start = time.perf_counter()
    partition_of(model)
    yield Row(f"index build, {work}", time.perf_counter() - start)

    recommender = Recommender.load(folder, device="cpu")
    recommender.warm_up()
    flat_rate = _users_a_second(_flat(model.item_vectors()), model)
    with bench.scratch() as out:
        command = (*DRIM_DIST, "export", folder, "--top-n", TOP_N, "--device", "cpu", "--json")
        fast = time_process(*command, prepared(bench), "--out", out / "fast")
        exact = time_process(
            *command, prepared(bench, EXACT_USERS), "--out", out / "exact", "--exact"
        )
        recall = _recall(_listed(out / "exact"), _listed(out / "fast"))

    rate, index = fast.json["users"] / fast.seconds, fast.json["index"]
    note = f"recall {recall:.4f} against --exact, {index.get('share_scanned', 1):.1%} scanned"
    yield Row(
        f"export, {work}", rate, "faiss flat", flat_rate, "users/s", 10, fast.peak_bytes, note=note
    )
    twin_rate = _users_a_second(faiss_twin(recommender), model)
    yield Row(f"export, {work}", rate, "faiss on the same index", twin_rate, "users/s")
    rate = exact.json["users"] / exact.seconds
    flops = 2 * shape.num_items * shape.dimension * model.sample_interests.active.sum(1).mean()
    limit = of_arithmetic_limit(flops, 1 / rate)
    yield Row(
        f"export --exact, {work}",
        rate,
        "faiss flat",
        flat_rate,
        "users/s",
        0.9,
        exact.peak_bytes,
        limit,
    )


def _flat(vectors: np.ndarray) -> Any:
    import faiss

    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index


def _users_a_second(index: Any, model: SavedModel) -> float:
    """Only the search of the active interests: no encoding, filter, merge or file."""
    vectors, active = model.sample_interests  # Thousands of queries, so that faiss uses its BLAS.
    queries = vectors[active]
    return len(vectors) / best_seconds(lambda: index.search(queries, TOP_N), 2, warm_up=0)


def _merged(index: Any, vectors: np.ndarray, active: np.ndarray) -> list[set[int]]:
    scores, rows = index.search(vectors[active], TOP_N)
    owners = np.nonzero(active)[0]
    ranked = (
        rows[owners == user].ravel()[np.argsort(-scores[owners == user].ravel())].tolist()
        for user in range(len(vectors))
    )
    return [set(list(dict.fromkeys(each))[:TOP_N]) for each in ranked]


def _listed(folder: Path) -> list[set[int]]:
    table = pq.read_table(folder, filters=pc.field("user_id") <= EXACT_USERS)
    lists = table.group_by("user_id").aggregate([("item_id", "list")]).sort_by("user_id")
    return [set(each) for each in lists["item_id_list"].to_pylist()]


def _recall(exact: list[set[int]], found: list[set[int]]) -> float:
    return sum(len(a & b) for a, b in zip(exact, found, strict=True)) / sum(map(len, exact))


if __name__ == "__main__":
    main(run)
