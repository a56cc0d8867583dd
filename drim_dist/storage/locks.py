"""One writer for each folder, on a disk or an object store.

A lock keeps a second writer out. Its holder also leaves a token in the folder, which every write
checks. That stops a writer that has outlived its lock, such as the worker of a killed driver.
"""

import itertools
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pyarrow import fs

from drim_dist.errors import DrimError, InputError

LEASE_SECONDS = 15.0
_BEATS_PER_LEASE = 10

tokens: dict[str, str] = {}
"""The token of each folder that this process may write to. A driver hands these to its workers."""


@contextmanager
def holding(files: fs.FileSystem, folder: str, label: str) -> Iterator[None]:
    """Hold the lock on `folder`, which messages call `label`."""
    lock: AbstractContextManager[object]
    if isinstance(files, fs.LocalFileSystem):
        lock = FileLock(Path(folder) / ".lock", blocking=False)
    else:
        lock = _lease(files, f"{folder}/.lock")
    entered = False
    try:
        with lock, _owning(files, folder):
            entered = True
            yield
    except Timeout:
        if entered:
            raise
        raise InputError(
            f"Another process is writing to {label}. Wait for it, or choose another folder."
        ) from None


def check_may_write(files: fs.FileSystem, path: str) -> None:
    for folder, token in list(tokens.items()):
        if path.startswith(f"{folder}/") and _read(files, f"{folder}/.owner") != token:
            raise DrimError(f"Another process has taken over {folder}, so this one has stopped.")


@contextmanager
def _owning(files: fs.FileSystem, folder: str) -> Iterator[None]:
    owner, token = f"{folder}/.owner", uuid.uuid4().hex
    _write(files, owner, token)
    tokens[folder] = token
    try:
        yield
    finally:
        del tokens[folder]
        if _read(files, owner) == token:
            files.delete_file(owner)


@contextmanager
def _lease(files: fs.FileSystem, queue: str) -> Iterator[None]:
    """Keep rewriting a ticket in `queue`, and enter once it is the only live one.

    Each contender writes before it lists, so two cannot both find themselves alone.
    """
    ticket = f"{queue}/{time.time_ns()}-{uuid.uuid4().hex}"
    done = threading.Event()

    def renew() -> None:
        for beat in itertools.count(1):
            if done.wait(LEASE_SECONDS / _BEATS_PER_LEASE):
                return
            with suppress(OSError):
                _write(files, ticket, str(beat))

    _write(files, ticket, "0")
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        _outlast_rivals(files, queue, ticket)
        yield
    finally:
        done.set()
        renewer.join()
        with suppress(OSError):
            files.delete_file(ticket)


def _outlast_rivals(files: fs.FileSystem, queue: str, ticket: str) -> None:
    """A ticket is dead if it stays unchanged for a whole lease. No two clocks are compared."""
    listed = files.get_file_info(fs.FileSelector(queue))
    first_seen = {each.path: _read(files, each.path) for each in listed if each.path != ticket}
    deadline = time.monotonic() + LEASE_SECONDS
    while rivals := {path: beat for path in first_seen if (beat := _read(files, path)) is not None}:
        live = [path for path, beat in rivals.items() if beat != first_seen[path]]
        expired = time.monotonic() > deadline
        # Of two that arrive together, the later gives way at once and the earlier waits for that.
        if live and (expired or min(live) < ticket):
            raise Timeout(queue)
        if expired:
            for path in rivals:
                with suppress(FileNotFoundError):
                    files.delete_file(path)
            return
        time.sleep(LEASE_SECONDS / _BEATS_PER_LEASE)


def _read(files: fs.FileSystem, path: str) -> str | None:
    try:
        with files.open_input_stream(path) as file:
            return file.read().decode()
    except FileNotFoundError:
        return None


def _write(files: fs.FileSystem, path: str, text: str) -> None:
    with files.open_output_stream(path) as file:
        file.write(text.encode())
