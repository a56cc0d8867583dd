"""What every benchmark shares: flags, timers, the machine's limits, peers and the table.

A benchmark is a module with `run(bench: Bench) -> Iterator[Row]`, which ends in `main(run)`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).parent.parent
DRIM_DIST = (sys.executable, "-m", "drim_dist")
MEMORY_POLL_SECONDS = 0.25
MEMORY_POLL_SHARE = 0.02
"""Reading memory walks the page tables. It may take this share of a core from the timed work."""


@dataclass(frozen=True)
class Bench:
    """The flags of a run."""

    scale: float
    data_root: Path | None
    work: Path
    skip_peers: bool

    def scaled(self, size: int, least: int = 1) -> int:
        return max(least, round(size * self.scale))

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        """The file or folder `name`, which `make` writes once and later benchmarks reuse."""
        path = self.work / name
        if not path.exists():
            with self.scratch() as folder:
                make(folder / name)
                (folder / name).rename(path)
        return path

    def log(self, num_users: int, num_items: int) -> Path:
        """The folder of a generated log of exactly this size."""
        from drim_dist.data.generate import generate_log

        name = f"log-{num_users}-users-{num_items}-items"
        return self.kept(name, lambda out: generate_log(out, num_users, num_items))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the same disk as `work`, deleted afterwards."""
        self.work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            yield Path(folder)


@dataclass(frozen=True)
class Row:
    """One comparison. `ours` and `theirs` are in `unit`, and a ratio above 1 is in our favour."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    unit: str = "s"
    """A time, or a rate if it ends in `/s`."""
    target: float | None = None
    """The least ratio that we accept."""
    peak_bytes: int | None = None
    limit: str = ""
    """From `of_arithmetic_limit` or `of_memory_limit`."""
    note: str = ""
    is_score: bool = False
    """More is better, as for a rate."""

    @property
    def ratio(self) -> float | None:
        if self.theirs is None:
            return None
        more_is_better = self.is_score or self.unit.endswith("/s")
        return self.ours / self.theirs if more_is_better else self.theirs / self.ours


@dataclass(frozen=True)
class Finished:
    """A child process that succeeded."""

    seconds: float
    peak_bytes: int
    """Of its whole process tree, with shared pages counted once."""
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def best_seconds(work: Callable[[], object], repeats: int = 5, warm_up: int = 1) -> float:
    """The shortest wall time of `work`."""
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times[warm_up:])


def time_process(*command: object, env: dict[str, str] | None = None) -> Finished:
    """Run a command from the project's root, with `env` added to the environment."""
    words, environment = [str(word) for word in command], os.environ | (env or {})
    start = time.perf_counter()
    with psutil.Popen(words, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as child:
        output, samples = watch(child, child)
    return Finished(time.perf_counter() - start, max(used for _, used in samples), output)


def watch(child: psutil.Popen, root: psutil.Process) -> tuple[str, list[tuple[float, int]]]:
    """Wait for `child` to succeed. Return its output, and the times and bytes of `root`'s tree."""
    samples = []
    while True:
        start = time.thread_time()
        samples.append((time.time(), _tree_bytes(root)))
        pause = max(MEMORY_POLL_SECONDS, (time.thread_time() - start) / MEMORY_POLL_SHARE)
        with suppress(subprocess.TimeoutExpired):
            output = child.communicate(timeout=pause)[0]
            break
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return output, samples


def _tree_bytes(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def peer_python(name: str, requirements: Sequence[str]) -> Path:
    """The interpreter of a peer's own environment, which is made on first use."""
    folder = Path(os.environ.get("PEERS_DIR", ROOT / ".peers")).absolute() / name
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    return python


@cache
def peak_flops(device: str = "cpu") -> float:
    """The float32 operations a second that a large matrix product reaches."""
    import torch

    size = 1536 if device == "cpu" else 8192
    square = torch.randn(size, size, device=device)
    return 2 * size**3 / best_seconds(lambda: (square @ square)[0, 0].item())


@cache
def peak_bandwidth(device: str = "cpu") -> float:
    """The bytes a second, read and written, that a large copy reaches."""
    import torch

    source, copy = torch.ones(2, 2**26 if device == "cpu" else 2**29, device=device)
    return 2 * source.nbytes / best_seconds(lambda: copy.copy_(source)[0].item())


def of_arithmetic_limit(flops: float, seconds: float, device: str = "cpu") -> str:
    limit = peak_flops(device)
    return f"{flops / seconds / limit:.0%} of {limit / 1e9:,.0f} GFLOP/s"


def of_memory_limit(num_bytes: float, seconds: float, device: str = "cpu") -> str:
    limit = peak_bandwidth(device)
    return f"{num_bytes / seconds / limit:.0%} of {limit / 1e9:,.0f} GB/s"


def print_rows(rows: Iterable[Row]) -> None:
    headings = (
        "Work",
        "Ours",
        "Against",
        "Theirs",
        "Ratio",
        "Target",
        "Peak memory",
        "Limit",
        "Note",
    )
    table = Table(*headings)
    for row in rows:
        table.add_row(*_cells(row))
    Console(width=None if sys.stdout.isatty() else 240, markup=False).print(table)


def _cells(row: Row) -> list[str]:
    def amount(value: float | None, unit: str) -> str:
        if value is None:
            return ""
        return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"

    target = amount(row.target, "×")
    if row.target is not None and row.ratio is not None:
        target += " met" if row.ratio >= row.target else " MISSED"
    memory = amount(row.peak_bytes and row.peak_bytes / 1e9, " GB")
    ours, theirs = (amount(value, f" {row.unit}") for value in (row.ours, row.theirs))
    ratio = amount(row.ratio, "×")
    return [row.work, ours, row.peer, theirs, ratio, target, memory, row.limit, row.note]


def main(run: Callable[[Bench], Iterable[Row]]) -> None:
    """Parse the flags and print the rows, even those measured before a failure."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    add = parser.add_argument
    add("--scale", type=float, default=1.0, help="the share of the full size to run")
    add("--data-root", type=Path, help="a folder of real logs, such as beauty/events.parquet")
    add("--work", type=Path, default=ROOT / "out/benchmarks", help="keeps generated data")
    add("--skip-peers", action="store_true", help="skip peers that take minutes to set up")
    add("--json", action="store_true", help="print the rows as JSON")
    flags = parser.parse_args()
    data_root = flags.data_root and flags.data_root.absolute()
    rows = []
    try:
        for row in run(Bench(flags.scale, data_root, flags.work.absolute(), flags.skip_peers)):
            print(" | ".join(filter(None, _cells(row))), file=sys.stderr)
            rows.append(row)
    finally:
        if flags.json:
            print(json.dumps([asdict(row) for row in rows]))
        else:
            print_rows(rows)
