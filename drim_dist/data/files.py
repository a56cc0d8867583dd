"""From paths, folders and globs to the files that they stand for."""

import glob
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote

from pyarrow import fs

from drim_dist.errors import InputError
from drim_dist.storage import Location, Where

_NOT_DATA = re.compile(r"(^|/)([._]|~\$|readme|licen[cs]e)|\.(md|crc)$", re.IGNORECASE)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    location: Location
    version: str
    """Changes when the file does."""
    partitions: dict[str, str]
    """The `key=value` folders between the path that the user gave and this file."""


def find_files(where: Where) -> list[File]:
    """The data files at `where`, in natural order: part-2 comes before part-10."""
    given = Location(where)
    info = given.filesystem.get_file_info(given.path)
    if info.is_file:
        return [File(given, _version(info), {})]
    root, pattern = (given, "") if given.exists() else _split_glob(given)
    found = {each.path[len(root.path) :].lstrip("/"): each for each in _walk(root, pattern)}
    files = [
        File(root / path, _version(found[path]), _partitions(path))
        for path in sorted(found, key=_natural)
        if found[path].is_file and found[path].size and not _NOT_DATA.search(path)
    ]
    if not files:
        raise InputError(f"There is no data file at {where}. Pass a file, a folder or a glob.")
    return files


def _split_glob(given: Location) -> tuple[Location, str]:
    root = re.split(r"[*?\[]", given.uri)[0].rpartition("/")[0]
    return Location(root or "/"), given.uri[len(root) + 1 :]


def _walk(root: Location, pattern: str) -> list[fs.FileInfo]:
    """Everything that matches `pattern`, and everything inside the folders that do."""
    filesystem = root.filesystem

    def inside(path: str) -> list[fs.FileInfo]:
        return filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))

    if not pattern:
        return inside(root.path)
    if not root.is_local:
        whole = f"{root.path}/{pattern}".replace("**/", "*")
        wanted = (whole, f"{whole}/*")
        return [
            each for each in inside(root.path) if any(fnmatchcase(each.path, w) for w in wanted)
        ]
    paths = glob.glob(f"{glob.escape(root.path)}/{pattern}", recursive=True)  # noqa: PTH207
    matches = filesystem.get_file_info(paths)
    folders = [each.path for each in matches if each.type == fs.FileType.Directory]
    return matches + [each for folder in folders for each in inside(folder)]


def _version(info: fs.FileInfo) -> str:
    return f"{info.size} bytes, modified {info.mtime_ns}"


def _partitions(path: str) -> dict[str, str]:
    pairs = [folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder]
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _natural(path: str) -> list[str | int]:
    return [int(run) if odd % 2 else run for odd, run in enumerate(re.split(r"([0-9]+)", path))]
