"""ComiRec's files (Cen et al.), such as book_train.txt and book_item_cate.txt."""

from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.data.conversion import convert
from drim_dist.storage import Location

app = new_app()

EVENTS = """SELECT user::BIGINT AS user_id, item::BIGINT AS item_id, place::BIGINT AS position
    FROM source"""
ITEMS = "SELECT item::BIGINT AS item_id, category FROM source"


@command(into=app)
def comirec(files: list[str], out: OutOption, categories: str | None = None) -> Result:
    """Join the train, valid and test files as events.parquet; --categories is items.parquet."""
    events, items = Location(out) / "events.parquet", Location(out) / "items.parquet"
    result = {"events": convert(files, events, EVENTS, column_names=("user", "item", "place"))}
    if categories:
        result["items"] = convert(categories, items, ITEMS, column_names=("item", "category"))
    return result


if __name__ == "__main__":
    run(app)
