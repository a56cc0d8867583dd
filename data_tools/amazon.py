"""Amazon reviews (McAuley et al.), in the editions of 2014, 2018 and 2023."""

import ast
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.data.conversion import convert, convert_lines
from drim_dist.storage import Location

app = new_app()

TEXT = pa.string()
ITEMS = pa.schema({"item_id": TEXT, "category": TEXT, "categories": pa.list_(TEXT), "brand": TEXT})


def review_query(columns: list[str]) -> str:
    # In 2023, metadata is keyed by the parent, which gathers a product's colours and sizes.
    if "parent_asin" in columns:
        return "SELECT user_id, parent_asin AS item_id, timestamp, rating FROM source"
    return """SELECT reviewerID AS user_id, asin AS item_id, unixReviewTime AS timestamp,
        overall AS rating FROM source"""


def parse_product(line: str) -> Iterator[dict[str, Any]]:
    """The lines of 2014 are Python literals, and give a product several paths of categories."""
    product = ast.literal_eval(line) if line.startswith("{'") else json.loads(line)
    paths = product.get("categories") or product.get("category") or [[]]
    paths = paths if isinstance(paths[0], list) else [paths]
    yield {
        "item_id": product.get("parent_asin") or product["asin"],
        # A path starts with the department, which a whole file shares.
        "category": paths[0][:2][-1] if paths[0] else product.get("main_category"),
        "categories": [each for path in paths for each in path],
        "brand": product.get("brand") or product.get("store"),
    }


@command(into=app)
def amazon(reviews: str, out: OutOption, meta: str | None = None) -> Result:
    """Write events.parquet from a file of reviews, and items.parquet from its --meta file."""
    folder = Location(out)
    result = {"events": convert(reviews, folder / "events.parquet", review_query)}
    if meta:
        result["items"] = convert_lines(meta, folder / "items.parquet", ITEMS, parse_product)
    return result


if __name__ == "__main__":
    run(app)
