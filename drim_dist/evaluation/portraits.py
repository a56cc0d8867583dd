"""A few users' histories, beside what each of their interests fetched."""

from dataclasses import dataclass

import numpy as np

from drim_dist.evaluation.diagnostics import Probe

NUM_USERS = 3
ITEMS_SHOWN = 10


@dataclass(frozen=True)
class Item:
    item_id: str
    category: str
    is_target: bool


@dataclass(frozen=True)
class Portrait:
    user_id: str
    num_events: int
    history: list[tuple[Item, int | None]]
    """The latest events, newest first, each with the interest in which it weighs most."""
    fetched: dict[int, list[Item]]
    """The best items of each active interest."""


def portraits(probe: Probe) -> list[Portrait]:
    """The first sampled users whose history fills the space. Results play no part in the choice."""
    shown = probe.users.histories.lengths.clip(max=ITEMS_SHOWN)
    return [_portrait(probe, at) for at in np.argsort(-shown, kind="stable")[:NUM_USERS]]


def _portrait(probe: Probe, user: int) -> Portrait:
    model, one = probe.model, np.array([user])
    history, targets = probe.users.histories.select(one), probe.targets.select(one).flat()

    def item(row: int) -> Item:
        category = model.item_categories[row]
        name = model.attribute_names[category].as_py() if category >= 0 else ""
        return Item(str(model.item_ids[row].as_py()), name.partition("=")[2], row in targets)

    active, weights = np.flatnonzero(probe.active[user]), model.contributions(history)[0]
    latest = history.last(min(ITEMS_SHOWN, model.settings.history_length)).flat()[::-1]
    return Portrait(
        user_id=str(probe.user_ids[user].as_py()),
        num_events=int(history.lengths[0]),
        history=[(item(row), _heaviest(weights[:, age])) for age, row in enumerate(latest)],
        fetched={
            int(each): [item(row) for row in probe.own_lists[user, each, :ITEMS_SHOWN] if row >= 0]
            for each in active
        },
    )


def _heaviest(weights: np.ndarray) -> int | None:
    return int(weights.argmax()) if weights.any() else None
