"""The steps from a log to the files of a dataset: select, filter, describe, split and write."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drim_dist.data import filters, splits, sql
from drim_dist.data.account import dropped_lines
from drim_dist.data.columns import ITEM, USER
from drim_dist.data.dataset import DatasetManifest
from drim_dist.data.events import Events
from drim_dist.data.features import Described, FeatureTable, Request
from drim_dist.data.options import PrepareOptions, names
from drim_dist.data.selection import Selection, select_events
from drim_dist.data.sources import Inputs
from drim_dist.data.times import Clock
from drim_dist.data.writing import DatasetWriter
from drim_dist.errors import InputError
from drim_dist.storage import Location


@dataclass(frozen=True)
class Workbench:
    database: sql.Database
    scratch: Path
    inputs: dict[str, Inputs]
    """The events, and the items and users if they were given."""
    options: PrepareOptions


def build(bench: Workbench, out: Location) -> tuple[DatasetManifest, dict[str, Any]]:
    """Write everything but the manifest. Return that, and the account."""
    log = select_events(bench.database, bench.inputs["events"], bench.options, bench.scratch)
    items, users = _feature_tables(bench, log)
    events, dropped = _thinned(log, bench.options)
    events, user_ids, item_ids, catalogue = _filtered(events, log, dropped, items, bench.options)
    attributes = items.describe(item_ids) if items else Described.nothing(len(item_ids))
    profiles = users.describe(user_ids) if users else Described.nothing(len(user_ids))
    cuts, split = _split(bench, events, user_ids, log.clock)

    writer = DatasetWriter(out)
    writer.write_events(events, cuts)
    writer.write_owners("user", user_ids, "profile", profiles.features)
    writer.write_owners(
        "item", item_ids, "attribute", attributes.features, category_row=attributes.categories
    )
    manifest = DatasetManifest(
        fingerprint=writer.fingerprint,
        split=bench.options.split,
        time_kind=log.clock.kind,
        num_events=len(events),
        num_users=len(user_ids),
        num_items=len(item_ids),
    )
    return manifest, {
        "events": len(events),
        "users": len(user_ids),
        **catalogue,
        "rows": log.num_rows,
        "dropped": dropped,
        "columns": log.columns,
        **_shape(events, log.clock),
        "split": split,
        "attributes": attributes.report,
        "profiles": profiles.report,
        "fingerprint": manifest.fingerprint,
    }


def _feature_tables(
    bench: Workbench, log: Selection
) -> tuple[FeatureTable | None, FeatureTable | None]:
    options, inputs = bench.options, bench.inputs

    def opened(request: Request, logged_ids: pa.Array) -> FeatureTable:
        table = FeatureTable(bench.database, request, options.encoding, bench.scratch)
        table.check_matches(logged_ids)
        return table

    items = users = None
    if "items" in inputs:
        asked = (options.items_key, names(options.attribute_columns), options.category_column)
        items = opened(Request(ITEM, inputs["items"], log.columns["item"], *asked), log.item_ids)
    if "users" in inputs:
        asked = (options.users_key, names(options.profile_columns), None)
        users = opened(Request(USER, inputs["users"], log.columns["user"], *asked), log.user_ids)
    return items, users


def _thinned(log: Selection, options: PrepareOptions) -> tuple[Events, dict[str, int]]:
    events, dropped = log.events, dict(log.dropped)
    if options.repeats == "collapse":
        events = events.replaced(filters.without_runs(events))
        dropped["repeat"] = len(log.events) - len(events)
    num_events = len(events)
    if options.max_user_events:
        events = events.replaced(filters.latest(events, options.max_user_events))
    dropped["user_cap"] = num_events - len(events)
    if not num_events:
        raise InputError(
            f"No event is left of {log.num_rows:,} rows: {', '.join(dropped_lines(dropped))}. "
            "Loosen the selection."
        )
    return events, dropped


def _filtered(
    events: Events,
    log: Selection,
    dropped: dict[str, int],
    items: FeatureTable | None,
    options: PrepareOptions,
) -> tuple[Events, pa.Array, pa.Array, dict[str, int]]:
    """Apply the minimum count, add the items that have no events, and number all by id."""
    kept_users, kept_items = filters.frequent(events, options.min_count)
    if not kept_users.any():
        raise InputError(
            f"--min-count {options.min_count} leaves none of the {len(events):,} events: too few "
            "users and items have that many with each other. Lower it; 1 keeps everything."
        )
    user_ids, item_ids = log.user_ids.filter(kept_users), log.item_ids.filter(kept_items)
    num_items, num_misfits = len(item_ids), 0
    if items:
        new_ids, num_misfits = items.ids_apart_from(log.item_ids.filter(events.item_counts > 0))
        item_ids = pa.concat_arrays([item_ids, new_ids]).sort()
    catalogue = {
        "items": num_items,
        "items_without_events": len(item_ids) - num_items,
        "items_of_another_type": num_misfits,
    }
    num_events = len(events)
    if not (kept_users.all() and item_ids.equals(log.item_ids)):
        user_rows = np.where(kept_users, kept_users.cumsum() - 1, -1).astype(np.int32)
        item_rows = pc.index_in(log.item_ids, item_ids).fill_null(-1).to_numpy()
        chunks = filters.renumbered(events, user_rows, item_rows)
        events = events.replaced(chunks, (len(user_ids), len(item_ids)))
    dropped["min_count"] = num_events - len(events)
    return events, user_ids, item_ids, catalogue


def _split(
    bench: Workbench, events: Events, user_ids: pa.Array, clock: Clock
) -> tuple[splits.Cuts, dict[str, Any]]:
    name, lengths = bench.options.split, events.user_counts
    report: dict[str, Any] = {"name": name}
    if name == "time":
        validation_from, test_from = splits.time_cutoffs(events, clock, bench.options)
        cuts = splits.by_time(events, validation_from, test_from)
        report |= {
            "validation_from": clock.show(validation_from),
            "test_from": clock.show(test_from),
        }
    else:
        cuts = splits.BY_POSITION[name](lengths, splits.lottery(bench.database, user_ids))
    report["train_events"] = int(cuts.train_ends.sum())
    validation, test = cuts.test_starts - cuts.validation_starts, lengths - cuts.test_starts
    for part, sizes in {"validation": validation, "test": test}.items():
        report |= {f"{part}_users": int((sizes > 0).sum()), f"{part}_events": int(sizes.sum())}
    return cuts, report


def _shape(events: Events, clock: Clock) -> dict[str, Any]:
    quantiles = {"min": 0, "median": 0.5, "p99": 0.99, "max": 1}
    lengths = np.quantile(events.user_counts, list(quantiles.values()), method="nearest")
    extremes = [(times.min(), times.max()) for times in events.column("times")]
    return {
        "history_length": dict(zip(quantiles, lengths.tolist(), strict=True)),
        "time_format": clock.description,
        "first_time": clock.show(np.min(extremes)),
        "last_time": clock.show(np.max(extremes)),
    }
