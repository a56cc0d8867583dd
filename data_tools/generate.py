"""A generated shop log of any size, with planted tastes."""

from drim_dist.cli.app import OutOption, Result, command, new_app, run
from drim_dist.data.generate import generate_log

app = new_app()


@command(into=app)
def generate(
    out: OutOption,
    users: int = 2_000,
    items: int = 1_000,
    mean_length: int | None = None,
    tastes: int = 3,
    seed: int = 0,
) -> Result:
    """Write events.parquet, users.parquet and items.parquet."""
    return generate_log(out, users, items, mean_length=mean_length, num_tastes=tastes, seed=seed)


if __name__ == "__main__":
    run(app)
