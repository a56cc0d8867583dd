"""A tall matrix stored as safetensors files of consecutive rows."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from safetensors import safe_open

from drim_dist.storage import Location


def part_name(matrix: str, first_row: int) -> str:
    return f"{matrix}-{first_row:010d}.safetensors"


class Parts:
    """Maps each file into memory when its rows are first asked for."""

    def __init__(self, folder: Location, files: Iterable[str], matrix: str, key: str) -> None:
        names = sorted(name for name in files if name.startswith(f"{matrix}-"))
        self.first_rows = np.array([int(name[len(matrix) + 1 :].split(".")[0]) for name in names])

        @cache
        def part(number: int) -> np.ndarray:
            with safe_open((folder / names[number]).local(), "pt") as file:
                return file.get_tensor(key).numpy()

        self._part = part

    def preload(self) -> None:
        for number in range(len(self.first_rows)):
            self._part(number)

    def take(self, rows: np.ndarray) -> np.ndarray:
        if len(self.first_rows) == 1 or not len(rows):
            return self._part(0).take(rows, 0)
        numbers = np.searchsorted(self.first_rows, rows, "right") - 1
        taken = np.empty((len(rows), *self._part(numbers[0]).shape[1:]), np.float32)
        for number in np.flatnonzero(np.bincount(numbers)):
            here = np.flatnonzero(numbers == number)
            taken[here] = self._part(number).take(rows[here] - self.first_rows[number], 0)
        return taken
