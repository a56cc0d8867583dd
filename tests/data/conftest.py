import itertools
from dataclasses import dataclass

import pytest

import drim_dist
from drim_dist.data.dataset import Dataset


@dataclass
class Prepared:
    account: dict
    dataset: Dataset

    @property
    def histories(self):
        """Each user's item ids, oldest first."""
        items, lists = self.dataset.item_ids.to_pylist(), self.dataset.histories.tolist()
        users = self.dataset.user_ids.to_pylist()
        return {user: [items[row] for row in rows] for user, rows in zip(users, lists, strict=True)}

    @property
    def dropped(self):
        return {reason: count for reason, count in self.account["dropped"].items() if count}


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """`prepare` into a new folder, keeping every event unless told otherwise."""

    def prepare(events, **settings):
        out = tmp_path_factory.mktemp("prepared") / "data"
        account = drim_dist.prepare(events, out, **{"min_count": 1} | settings)
        return Prepared(account, Dataset(out))

    return prepare


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes as a file."""
    numbers = itertools.count()

    def save(content, name=None):
        path = tmp_path / (name or f"log-{next(numbers)}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
