"""Write a saved model. Each rank writes its own rows, and the manifest comes last."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import save_file
from torch import Tensor

from drim_dist.models.manifest import MANIFEST, Checkup, ModelManifest
from drim_dist.models.parts import part_name
from drim_dist.ragged import Ragged
from drim_dist.retrieval.search import Queries
from drim_dist.storage import Location
from drim_dist.training.network import Network
from drim_dist.training.newcomers import fair_scales
from drim_dist.training.task import Material, sample_users
from drim_dist.training.tilt import choose_tilt, tilted_scales
from drim_dist.training.warm_start import inherited_cutoff
from drim_dist.training.world import World

ROWS_PER_PART = 1 << 21
SAMPLE_USERS = 2000


class Outcome(NamedTuple):
    epochs: float
    num_examples: int
    seconds: float
    curve: list[Checkup]


def save_network(network: Network, material: Material, outcome: Outcome) -> None:
    writer = _Writer(material, network.world)
    users = np.flatnonzero(sample_users(material.training.lengths > 0, SAMPLE_USERS))
    sample, shelf = network.queries(material.training.select(users), users), network.shelf()
    tilt = choose_tilt(network, shelf, material)
    scales = fair_scales(network, shelf, sample, tilted_scales(material.item_counts, tilt))
    items = {"vectors": shelf.vectors, "scales": shelf.own(scales)}
    writer.rows("item-vectors", shelf.first_row, items)
    for name, table in network.tables.items():
        # Adagrad's one number a row is kept for warm starts. Adam's moments would triple the size.
        kept = {key: v for key, v in table.state().items() if key == "weight" or v.ndim == 1}
        writer.rows(f"{name}-table", table.rows.start, kept)
    tables = type(network.tables["item"]).__name__
    writer.finish(network.encoder.state_dict(), sample, tables, outcome, tilt)


def save_popular(material: Material, world: World) -> None:
    """MostPopular as a model of width 1: all vectors are 1, and a scale is a share of events."""
    writer, counts = _Writer(material, world), material.item_counts
    if world.leads:
        shares = torch.from_numpy(counts / counts.sum()).float()
        writer.rows("item-vectors", 0, {"vectors": torch.ones(len(counts), 1), "scales": shares})
    sample = Queries(np.ones((1, 1, 1), np.float32), np.ones((1, 1), bool), Ragged.empty(1))
    writer.finish({}, sample, "none", Outcome(0, 0, 0, []), tilt=1)


class _Writer:
    def __init__(self, material: Material, world: World) -> None:
        self.material, self.world = material, world
        self.folder = material.task.run / material.task.name
        self.files: dict[str, str] = {}
        if world.leads:
            self.folder.remove()
        world.barrier()

    def rows(self, matrix: str, first_row: int, tensors: dict[str, Tensor]) -> None:
        for at in range(0, len(next(iter(tensors.values()))), ROWS_PER_PART):
            part = {key: tensor[at : at + ROWS_PER_PART] for key, tensor in tensors.items()}
            part = {key: tensor.cpu().contiguous() for key, tensor in part.items()}
            self._write(part_name(matrix, first_row + at), partial(save_file, part))

    def finish(
        self,
        encoder: dict[str, Tensor],
        sample: Queries,
        tables: str,
        outcome: Outcome,
        tilt: float,
    ) -> None:
        material, data = self.material, self.material.dataset.manifest
        if self.world.leads:
            weights = {name: tensor.cpu().clone() for name, tensor in encoder.items()}
            self._write("encoder.safetensors", partial(save_file, weights))
            interests = {
                "vectors": torch.tensor(sample.vectors),
                "active": torch.tensor(sample.active),
            }
            self._write("sample.safetensors", partial(save_file, interests))
            for name, columns in self._vocabularies().items():
                self._write(f"{name}.parquet", partial(pq.write_table, pa.table(columns)))
        files = dict(
            sorted(pair for each in self.world.gather(self.files) for pair in each.items())
        )
        if self.world.leads:
            inherited = inherited_cutoff(material)
            manifest = ModelManifest(
                fingerprint=hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16],
                settings=material.settings,
                num_interests=sample.vectors.shape[1],
                dimension=sample.vectors.shape[2],
                num_items=data.num_items,
                popularity_tilt=tilt,
                data_fingerprint=data.fingerprint,
                data_num_events=data.num_events,
                learnt_held_out=material.task.learn_held_out,
                time_kind=data.time_kind,
                cutoff=material.cutoff if inherited is None else max(material.cutoff, inherited),
                inherited_cutoff=inherited,
                epochs=outcome.epochs,
                num_examples=outcome.num_examples,
                examples_per_second=outcome.num_examples / (outcome.seconds or 1),
                curve=outcome.curve,
                workers=self.world.size,
                tables=tables,
                device=self.world.device.type,
                files=files,
            )
            (self.folder / MANIFEST).write_json(manifest.model_dump())
        self.world.barrier()

    def _vocabularies(self) -> dict[str, dict[str, object]]:
        dataset = self.material.dataset
        return {
            "items": {
                "item_id": dataset.item_ids,
                "count": self.material.item_counts,
                "category_row": dataset.item_categories,
            },
            "attributes": {"name": dataset.attributes.names},
            "profiles": {"name": dataset.profiles.names},
            "users": {"user_id": dataset.user_ids.filter(self.material.users_with_vectors)},
        }

    def _write(self, name: str, write: Callable[[Path], None]) -> None:
        with (self.folder / name).writing() as path:
            write(path)
            self.files[name] = Location(path).checksum()
