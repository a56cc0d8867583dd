"""`prepare` on 55 million events, against DuckDB only sorting the same file into Parquet."""

import sys
from collections.abc import Iterator

from benchmarks.harness import DRIM_DIST, Bench, Row, main, time_process

SORT = """
import sys, duckdb
events, out, spill = sys.argv[1:]
database = duckdb.connect(config={"temp_directory": spill})
database.execute("SET enable_progress_bar = false")
database.read_parquet(events).order("user_id, timestamp").write_parquet(out)
"""


def run(bench: Bench) -> Iterator[Row]:
    events = (
        bench.log(bench.scaled(1_100_000, 100), bench.scaled(1_000_000, 100)) / "events.parquet"
    )
    with bench.scratch() as folder:
        theirs = time_process(
            sys.executable, "-c", SORT, events, folder / "sorted", folder / "spill"
        )
        flags = ("--out", folder / "data", "--min-count", 10, "--json")
        ours = time_process(*DRIM_DIST, "prepare", events, *flags)
    yield Row(
        f"prepare, {ours.json['rows']:,} events",
        ours.seconds,
        "DuckDB sorting into Parquet",
        theirs.seconds,
        target=1 / 3,
        peak_bytes=ours.peak_bytes,
        note=f"DuckDB's peak: {theirs.peak_bytes / 1e9:.2f} GB",
    )


if __name__ == "__main__":
    main(run)
