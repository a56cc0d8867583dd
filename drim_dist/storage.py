"""Files and folders on a local disk or an object store, through `pyarrow.fs`."""

import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pyarrow import fs

from drim_dist.errors import InputError


class Location:
    """A path or an `s3://` address."""

    def __init__(self, where: "Where") -> None:
        text = str(where)
        self.is_local = "://" not in text
        self.uri = str(Path(text).expanduser().absolute()) if self.is_local else text.rstrip("/")

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.uri}/{name}")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def path(self) -> str:
        """The path within `filesystem`."""
        return self.uri.rpartition("://")[2]

    @property
    def filesystem(self) -> fs.FileSystem:
        return fs.LocalFileSystem() if self.is_local else fs.FileSystem.from_uri(self.uri)[0]

    def exists(self) -> bool:
        return self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound

    def children(self) -> list[Self]:
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(each.base_name for each in found)]

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as file:
            return file.read()

    def checksum(self) -> str:
        """The SHA-256 of this file."""
        digest = hashlib.sha256()
        with self.filesystem.open_input_stream(self.path, compression=None) as file:
            while block := file.read_buffer(1 << 23):
                digest.update(block)
        return digest.hexdigest()

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_json(self, content: Any) -> None:
        with self.writing() as path:
            path.write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local file to write. It appears here whole, or not at all."""
        folder = Path(self.path).parent if self.is_local else Path(tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{uuid.uuid4().hex}.{self.name}"
        try:
            yield draft
            if self.is_local:
                draft.replace(self.path)
            else:
                fs.copy_files(str(draft), self.path, destination_filesystem=self.filesystem)
        finally:
            draft.unlink(missing_ok=True)

    def local(self) -> Path:
        """This file on the local disk. A remote one is downloaded once for each version of it."""
        if self.is_local:
            return Path(self.path)
        info = self.filesystem.get_file_info(self.path)
        version = hashlib.sha256(f"{self} {info.size} {info.mtime_ns}".encode()).hexdigest()
        copy = Location(tempfile.gettempdir()) / "drim-dist" / version / self.name
        if not copy.exists():
            with copy.writing() as draft:
                fs.copy_files(self.path, str(draft), source_filesystem=self.filesystem)
        return Path(copy.path)

    def remove(self) -> None:
        kind = self.filesystem.get_file_info(self.path).type
        if kind == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path)
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out of this folder. A writer that dies frees it."""
        try:
            lock = FileLock(Path(self.path) / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another process is writing to {self}. Wait for it, or choose another --out."
            ) from None
        with lock:
            yield

    @contextmanager
    def claimed(self, marker: str, work: dict[str, Any]) -> Iterator[None]:
        """Lock this folder for `work`, a description of a command's data and settings.

        The folder must be empty or hold the same work, begun earlier and recorded in `marker`.
        """
        work = json.loads(json.dumps(work))
        self._check_holds(marker, work)
        with self.locked():
            self._check_holds(marker, work)
            (self / marker).write_json(work)
            yield

    def _check_holds(self, marker: str, work: dict[str, Any]) -> None:
        remedy = "Choose another --out, or delete it."
        if (self / marker).exists():
            held = (self / marker).read_json()
            if changed := [key for key in work | held if work.get(key) != held.get(key)]:
                detail = "; ".join(f"{k} is {held.get(k)!r}, not {work.get(k)!r}" for k in changed)
                raise InputError(f"{self} holds other work: its {detail}. {remedy}")
        elif self.filesystem.get_file_info(self.path).is_file or any(
            not child.name.startswith(".") for child in self.children()
        ):
            raise InputError(f"{self} already holds other files. {remedy}")


Where = Location | str | os.PathLike[str]
