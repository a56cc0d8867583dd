"""MovieLens 1M and 10M (GroupLens): Latin-1 files divided by `::`."""

from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.data.conversion import convert
from drim_dist.storage import Location

app = new_app()

TABLES = {
    "events": (
        "ratings.dat",
        ("user", "item", "rating", "seconds"),
        """SELECT user::BIGINT AS user_id, item::BIGINT AS item_id, rating::DOUBLE AS rating,
        seconds::BIGINT AS timestamp FROM source""",
    ),
    "items": (
        "movies.dat",
        ("item", "title", "genres"),
        "SELECT item::BIGINT AS item_id, title, string_split(genres, '|') AS genres FROM source",
    ),
    "users": (
        "users.dat",
        ("user", "gender", "age", "occupation", "zip"),
        "SELECT user::BIGINT AS user_id, gender, age, occupation FROM source",
    ),
}


@command(into=app)
def movielens(folder: str, out: OutOption, encoding: str = "latin-1") -> Result:
    """Write events.parquet, items.parquet and, where there is a users.dat, users.parquet."""
    result = {}
    for name, (file, columns, query) in TABLES.items():
        source, target = Location(folder) / file, Location(out) / f"{name}.parquet"
        if name == "events" or source.exists():
            hints = {"column_names": columns, "separator": "::", "encoding": encoding}
            result[name] = convert(source, target, query, **hints)
    return result


if __name__ == "__main__":
    run(app)
