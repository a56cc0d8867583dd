"""Build the approximate index, tune it against exact search, and keep it with the model.

The catalogue is read a slice at a time, so it never has to fit in memory.
"""

import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from drim_dist.errors import DrimError
from drim_dist.models.saved import SavedModel
from drim_dist.progress import say
from drim_dist.ragged import Ragged
from drim_dist.retrieval.approximate import TUNED_TOP_N, ApproximateIndex, Partition
from drim_dist.retrieval.faiss_index import Clustering, has_faiss
from drim_dist.retrieval.merge import Candidates, merge_candidates
from drim_dist.retrieval.scan import ScanIndex
from drim_dist.retrieval.search import Queries

INDEX_FILE = "index.safetensors"
FORMAT_VERSION = 1
TARGET_RECALL = 0.997
CLUSTERS_PER_ROOT = 2
"""n items get this many times √n clusters."""
SAMPLE_PER_CLUSTER = 64
SLICE = 1 << 20


def partition_of(model: SavedModel) -> Partition | None:
    """The model's stored partition, which is built if need be. Without faiss it cannot be."""
    if (stored := _read(model)) or not has_faiss():
        return stored
    say(f"Building the approximate index of {model.manifest.num_items:,} items. This is done once.")
    built = build_partition(model)
    say(f"It finds {built.recall:.1%} of the top 100 with {built.share_scanned:.1%} of the work.")
    if stored := _read(model):  # Another process was quicker. All should use the same one.
        return stored
    try:
        _write(model, built)
    except (OSError, SafetensorError, DrimError) as error:
        say(f"The index cannot be stored in {model.location}, so it will be built again: {error}")
    return built


def build_partition(model: SavedModel) -> Partition:
    partition = _cluster(model)
    vectors, active = model.sample_interests
    users = Queries(vectors, active, Ragged.empty(len(vectors)))
    items = _Slices(model, partition)
    exact = items.search(users, TUNED_TOP_N)
    tuning, checking = slice(0, None, 2), slice(min(1, len(users) - 1), None, 2)
    wanted = Candidates(*(array[tuning] for array in exact))
    partition = replace(partition, reach=_least_reach(items, users.select(tuning), wanted))
    return _measured(partition, items, users.select(checking), exact.rows[checking])


@dataclass(frozen=True)
class _Slices:
    """An index that holds one slice of the catalogue at a time."""

    model: SavedModel
    partition: Partition

    def search(self, queries: Queries, top_n: int) -> Candidates:
        clusters, num_clusters = self.partition.clusters, len(self.partition.centres)
        lists = Candidates.empty(len(queries), top_n)
        for rows, vectors in _slices(self.model):
            index = ScanIndex(vectors, rows.start, clusters[rows], num_clusters)
            lists = merge_candidates([lists, index.search(queries, top_n)], top_n)
        return lists


def _slices(model: SavedModel) -> Iterator[tuple[slice, np.ndarray]]:
    for start in range(0, model.manifest.num_items, SLICE):
        stop = min(start + SLICE, model.manifest.num_items)
        yield slice(start, stop), model.item_vectors(start, stop)


def _cluster(model: SavedModel) -> Partition:
    num_items = model.manifest.num_items
    num_clusters = math.ceil(CLUSTERS_PER_ROOT * math.sqrt(num_items))
    share, random = SAMPLE_PER_CLUSTER * num_clusters / num_items, np.random.default_rng(0)
    sample = [vectors[random.random(len(vectors)) < share] for _, vectors in _slices(model)]
    clustering = Clustering(np.concatenate(sample), num_clusters)

    clusters = np.empty(num_items, np.int32)
    sums = torch.zeros(num_clusters, model.manifest.dimension, dtype=torch.float64)
    for rows, vectors in _slices(model):
        clusters[rows] = clustering.assign(vectors)
        sums.index_add_(
            0, torch.from_numpy(clusters[rows]), torch.tensor(vectors, dtype=sums.dtype)
        )
    sizes = np.bincount(clusters, minlength=num_clusters)
    centres = (sums.numpy() / sizes.clip(min=1)[:, None]).astype(np.float32)
    # The least radius covers rounding, where a cluster's items are all the same.
    radii = 1e-4 * np.linalg.norm(centres, axis=1) + np.finfo(np.float32).eps
    for rows, vectors in _slices(model):
        distances = np.linalg.norm(vectors - centres[clusters[rows]], axis=1)
        np.maximum.at(radii, clusters[rows], distances)
    return Partition(clusters, centres, radii)


def _least_reach(items: _Slices, users: Queries, exact: Candidates) -> float:
    """Work out the reach at which each exact result would be found, and take a quantile."""
    partition = items.partition
    first, _ = ApproximateIndex(partition, items).first_pass(users, TUNED_TOP_N)
    owners, ranks = np.nonzero(exact.rows >= 0)
    rows = exact.rows[owners, ranks]
    vectors, clusters = (
        users.vectors[owners, exact.interests[owners, ranks]],
        partition.clusters[rows],
    )
    gaps = first.scores[owners, -1] - (vectors * partition.centres[clusters]).sum(1)
    spans = np.linalg.norm(vectors, axis=1) * partition.radii[clusters]
    needed = (gaps / spans.clip(min=1e-30)).clip(0, 1)
    needed[_among(exact.rows, first.rows)[owners, ranks]] = 0
    return float(np.quantile(needed, TARGET_RECALL, method="higher"))


def _measured(partition: Partition, items: _Slices, users: Queries, exact: np.ndarray) -> Partition:
    index = ApproximateIndex(partition, items)
    recall = _among(exact, index.search(users, TUNED_TOP_N).rows)[exact >= 0].mean()
    first, visits = index.first_pass(users, TUNED_TOP_N)
    index.widen(visits, users, first)
    scanned = index.by_cluster(visits).lengths @ index.sizes
    share = scanned / (users.active.sum() * len(partition.clusters))
    return replace(partition, recall=float(recall), share_scanned=float(share))


def _among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each of a user's `rows` is one of the same user's `others`."""
    return (rows[:, :, None] == others[:, None]).any(2)


def _write(model: SavedModel, partition: Partition) -> None:
    arrays = {k: v for k, v in vars(partition).items() if isinstance(v, np.ndarray)}
    figures = json.dumps({k: v for k, v in vars(partition).items() if k not in arrays})
    with (model.location / INDEX_FILE).writing() as path:
        save_file(arrays, path, {"figures": figures, "seal": _seal(model, arrays, figures)})


def _read(model: SavedModel) -> Partition | None:
    """None if there is none, or it is damaged, or it belongs to another model."""
    try:
        with safe_open((model.location / INDEX_FILE).local(), "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            figures, seal = file.metadata()["figures"], file.metadata()["seal"]
    except (OSError, SafetensorError, KeyError):
        return None
    intact = seal == _seal(model, arrays, figures)
    return Partition(**arrays, **json.loads(figures)) if intact else None


def _seal(model: SavedModel, arrays: dict[str, np.ndarray], figures: str) -> str:
    checksums = [zlib.crc32(arrays[name].data) for name in sorted(arrays)]
    return f"{FORMAT_VERSION} {model.manifest.fingerprint} {checksums} {figures}"
