"""Start from an earlier model. Rows are matched by ids, so users and items may come and go."""

import numpy as np
import pyarrow as pa
import torch

from drim_dist.config import Settings
from drim_dist.data.ids import IdIndex
from drim_dist.errors import InputError
from drim_dist.models.saved import SavedModel
from drim_dist.storage import Location
from drim_dist.training.network import Network
from drim_dist.training.tables import Table
from drim_dist.training.task import Material

STRUCTURE = ("model", "num_interests", "dimension", "history_length", "similarity", "residual")
"""The settings that give the weights their shape and meaning."""

NEW_ROW_SCALE = 0.1
"""A new row starts small, so that a new item starts from its attributes and neighbours."""
SQUARES_KEPT = 0.5
"""Adagrad's sums fade with each warm start. Kept whole, they would in time freeze the rows."""


def check_compatible(earlier: SavedModel, settings: Settings) -> None:
    for name in STRUCTURE:
        if (had := getattr(earlier.settings, name)) != (wanted := getattr(settings, name)):
            raise InputError(
                f"--warm-start {earlier.location} has {name}={had}, but this run has "
                f"{name}={wanted}. Pass --set {name}={had}, or train from scratch."
            )


def inherited_cutoff(material: Material) -> int | None:
    """Up to what time the model may know this dataset's held-out events through its warm start."""
    if material.task.warm_start is None:
        return None
    earlier, data = SavedModel(material.task.warm_start).manifest, material.dataset.manifest
    if earlier.data_fingerprint == data.fingerprint and not earlier.learnt_held_out:
        return earlier.inherited_cutoff
    if earlier.time_kind == data.time_kind != "order":
        return earlier.cutoff
    return int(material.dataset.times.max())


def new_events(material: Material) -> np.ndarray | None:
    """For a warm start that stops by itself, the mask of events later than the earlier model's."""
    if material.task.warm_start is None or material.settings.epochs:
        return None
    earlier, dataset = SavedModel(material.task.warm_start).manifest, material.dataset
    is_dated = earlier.time_kind == dataset.manifest.time_kind == "timestamp"
    return dataset.times > earlier.cutoff if is_dated else None


def carry_over(folder: Location, network: Network, material: Material) -> None:
    earlier, dataset = SavedModel(folder), material.dataset
    weights = earlier.encoder_weights()
    if network.encoder.profile and "profile.weight" not in weights:
        torch.nn.init.normal_(network.encoder.profile.weight, std=0.01)
    network.encoder.load_state_dict(weights, strict=False)

    attributes = earlier.attribute_names[: None if earlier.settings.attributes else 0]
    items = _match((earlier.item_ids, dataset.item_ids), (attributes, network.attribute_names))
    trained = np.concatenate([earlier.item_counts > 0, np.ones(len(attributes), bool)])
    _copy_rows(earlier, network.tables["item"], np.where(trained[items], items, -1))
    if "user" in network.tables:
        user_ids = dataset.user_ids.filter(material.users_with_vectors)
        users = _match(
            (earlier.profile_names, dataset.profiles.names), (earlier.user_ids, user_ids)
        )
        _copy_rows(earlier, network.tables["user"], users)


def _match(*vocabularies: tuple[pa.Array, pa.Array]) -> np.ndarray:
    """For each row of a table made of these (earlier, current) ids, its earlier row or -1."""
    matched, offset = [], 0
    for earlier, current in vocabularies:
        rows = IdIndex(earlier).rows(current)
        matched.append(np.where(rows < 0, -1, rows + offset))
        offset += len(earlier)
    return np.concatenate(matched)


def _copy_rows(earlier: SavedModel, table: Table, earlier_rows: np.ndarray) -> None:
    state, earlier_rows = table.state(), earlier_rows[table.rows.start : table.rows.stop]
    state["weight"] *= NEW_ROW_SCALE
    if not len(kept := np.flatnonzero(earlier_rows >= 0)):
        return
    scales = {"weight": 1.0}
    if earlier.settings.table_optimiser == table.spec.optimiser == "adagrad":
        scales["squares"] = SQUARES_KEPT
    for key, scale in scales.items():
        values = earlier.parts(f"{table.spec.name}-table", key).take(earlier_rows[kept])
        state[key][torch.from_numpy(kept)] = torch.from_numpy(values).to(state[key].device) * scale
