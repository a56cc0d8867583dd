"""A file or folder, and the safe ways to write one."""

import errno
import hashlib
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from pyarrow import fs

from drim_dist.errors import DrimError, InputError
from drim_dist.storage import locks, s3

_DRAFT = re.compile(r"\.[0-9a-f]{32}\..+")
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class Location:
    """A path or an `s3://` address."""

    def __init__(self, where: "Where") -> None:
        text = str(where).removeprefix("file://")
        self.is_local = not re.match(r"\w+://", text)
        self.uri = (
            str(Path(text).expanduser().absolute()) if self.is_local else s3.checked_address(text)
        )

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
        return self.uri.removeprefix("s3://")

    @property
    def filesystem(self) -> fs.FileSystem:
        return fs.LocalFileSystem() if self.is_local else s3.filesystem(self.path.partition("/")[0])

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
        draft = folder / f".{uuid.uuid4().hex}.{self.name}"
        try:
            with _explaining_full_disk(folder):
                folder.mkdir(parents=True, exist_ok=True)
                yield draft
                locks.check_may_write(self.filesystem, self.path)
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
        with _explaining_full_disk("the download cache (DRIM_DIST_CACHE)"):
            return s3.download(self.filesystem, self.path)

    def remove(self) -> None:
        locks.check_may_write(self.filesystem, self.path)
        kind = self.filesystem.get_file_info(self.path).type
        if kind == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path)
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out of this folder. A writer that dies frees it."""
        with _explaining_full_disk(self), ExitStack() as held:
            try:
                held.enter_context(locks.holding(self.filesystem, self.path, self.uri))
            except OSError as error:
                raise DrimError(f"Cannot write to {self}: {error}") from None
            yield

    @contextmanager
    def claimed(self, marker: str, work: dict[str, Any]) -> Iterator[None]:
        """Lock this folder for `work`, a description of a command's data and settings.

        The folder must be empty or hold the same work, begun earlier and recorded in `marker`.
        Work that fails before it has produced anything gives up its claim.
        """
        work = json.loads(json.dumps(work))
        self._check_holds(marker, work)
        is_new = not self.exists()
        with self.locked():
            self._check_holds(marker, work)
            for file in self._files():
                if _DRAFT.fullmatch(file.rpartition("/")[2]):
                    (self / file).remove()
            (self / marker).write_json(work)
            try:
                yield
            except BaseException:
                if all(file == marker or file.startswith(".") for file in self._files()):
                    self._give_up(marker, is_new)
                raise

    def _files(self) -> list[str]:
        """The relative path of every file under this folder."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        found = self.filesystem.get_file_info(selector)
        return [each.path.removeprefix(f"{self.path}/") for each in found if each.is_file]

    def _give_up(self, marker: str, is_new: bool) -> None:
        (self / marker).remove()
        visible = [child for child in self.children() if not child.name.startswith(".")]
        for empty in [self] if is_new and self.is_local else visible:
            empty.remove()

    def _check_holds(self, marker: str, work: dict[str, Any]) -> None:
        remedy = "Choose another folder, or delete it."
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


@contextmanager
def _explaining_full_disk(place: object) -> Iterator[None]:
    """torch, Arrow, DuckDB and safetensors each wrap a full disk in an error of their own."""
    try:
        yield
    except DrimError:
        raise
    except Exception as error:
        said = f"{error} {error.__context__}"
        if reason := next((each for each in _NO_ROOM if each in said), None):
            raise DrimError(
                f"The disk that holds {place} is full ({reason}). Finished files are intact. "
                "Free some space, then run the same command again."
            ) from None
        raise
