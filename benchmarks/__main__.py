"""Run every CPU speed benchmark, each in a fresh process, and print one table."""

import json
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import ROOT, Bench, Row, main

BENCHMARKS = ("routing", "training", "time_to_quality", "scaling", "export", "prepare", "serving")


def run(bench: Bench) -> Iterator[Row]:
    """A benchmark that fails keeps the rows that it had, and does not stop the others."""
    flags = [f"--scale={bench.scale}", f"--work={bench.work}", "--json"]
    flags += [f"--data-root={bench.data_root}"] * bool(bench.data_root)
    flags += ["--skip-peers"] * bench.skip_peers
    failed = []
    for name in BENCHMARKS:
        command = [sys.executable, "-m", f"benchmarks.{name}", *flags]
        result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        for last_line in result.stdout.splitlines()[-1:]:
            yield from (Row(**fields) for fields in json.loads(last_line))
        if result.returncode:
            failed.append(name)
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(run)
