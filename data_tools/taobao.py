"""Taobao's UserBehavior.csv (Alibaba Tianchi), which has no header."""

from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.data.conversion import convert
from drim_dist.storage import Location

app = new_app()

COLUMNS = ("user", "item", "category", "behavior", "seconds")
EVENTS = """SELECT user::BIGINT AS user_id, item::BIGINT AS item_id, behavior,
    seconds::BIGINT AS timestamp FROM source"""
ITEMS = "SELECT DISTINCT item::BIGINT AS item_id, category FROM source ORDER BY ALL"


@command(into=app)
def taobao(file: str, out: OutOption) -> Result:
    """Write events.parquet, which keeps `behavior` for --where, and items.parquet."""
    return {
        name: convert(file, Location(out) / f"{name}.parquet", query, column_names=COLUMNS)
        for name, query in {"events": EVENTS, "items": ITEMS}.items()
    }


if __name__ == "__main__":
    run(app)
