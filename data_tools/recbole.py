"""RecBole's atomic files: NAME.inter, NAME.item and NAME.user."""

from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.data import sql
from drim_dist.data.conversion import convert
from drim_dist.storage import Location

app = new_app()

SUFFIXES = {"events": "inter", "items": "item", "users": "user"}
READERS = {"token": "{}", "float": "{}::DOUBLE", "token_seq": "string_split({}, ' ')"}


def typed_query(columns: list[str]) -> str:
    """A header such as `class:token_seq` holds a name and a type. Vectors are left out."""
    values = []
    for column in columns:
        name, _, kind = column.partition(":")
        if reader := READERS.get(kind or "token"):
            values.append(f"{reader.format(sql.name(column))} AS {sql.name(name)}")
    return f"SELECT {', '.join(values)} FROM source"


@command(into=app)
def recbole(inter: str, out: OutOption) -> Result:
    """Write events.parquet from NAME.inter, and the items and users from the files beside it."""
    result = {}
    for name, suffix in SUFFIXES.items():
        source = Location(f"{inter.removesuffix('.inter')}.{suffix}")
        if name == "events" or source.exists():
            target = Location(out) / f"{name}.parquet"
            result[name] = convert(source, target, typed_query, separator="\t")
    return result


if __name__ == "__main__":
    run(app)
