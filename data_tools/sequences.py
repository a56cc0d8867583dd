"""Lines of `user item item ...`, oldest first, as S3-Rec and its successors publish them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.data.conversion import convert_lines
from drim_dist.storage import Location

app = new_app()

EVENTS = pa.schema({"user_id": pa.string(), "item_id": pa.string()})


def parse_sequence(line: str) -> Iterator[dict[str, Any]]:
    user, *items = line.split()
    if not items:
        raise ValueError(f"the user {user[:40]!r} is followed by no space and no item")
    return ({"user_id": user, "item_id": item} for item in items)


@command(into=app)
def sequences(file: str, out: OutOption) -> Result:
    """Write events.parquet, whose row order is the order in time."""
    return {"events": convert_lines(file, Location(out) / "events.parquet", EVENTS, parse_sequence)}


if __name__ == "__main__":
    run(app)
