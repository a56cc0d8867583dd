"""From checked requests to answers, with as few calls to the recommender as will do."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from drim_dist.errors import InputError
from drim_dist.recommender import Recommender, Request
from drim_dist.retrieval.options import RecommendOptions
from drim_dist.serving.live import LiveModel
from drim_dist.serving.messages import MAX_BATCH_ITEMS, Question

Answer = dict[str, Any]

_SETTINGS = tuple(RecommendOptions.model_fields)
_settings_of = attrgetter(*_SETTINGS)


class Answerer:
    """Each call reads the live recommender once, so no answer and no batch mixes two models."""

    def __init__(self, live: LiveModel) -> None:
        self.live = live
        self._defaults = _settings_of(live.options)
        self._waiting: list[tuple[Question, asyncio.Future[Answer | Exception]]] = []

    async def one(self, question: Question) -> Answer:
        """Requests that arrive in one turn of the event loop share a search. None waits for more.

        The work stays on the loop, because handing it to a thread costs a good part of a search.
        """
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._answer_waiting)
        self._waiting.append((question, future := loop.create_future()))
        return _or_raise(await future)

    def many(self, questions: Sequence[Question]) -> list[Answer]:
        total = sum(each.top_n or self.live.options.top_n for each in questions)
        if total > MAX_BATCH_ITEMS:
            raise InputError(
                f"This batch asks for {total:,} items, and the limit is {MAX_BATCH_ITEMS:,}. "
                "Send smaller batches."
            )
        return [_or_raise(each) for each in self._outcomes(questions)]

    def _answer_waiting(self) -> None:
        questions, futures = zip(*self._waiting, strict=True)
        self._waiting = []
        for future, outcome in zip(futures, self._outcomes(questions), strict=True):
            if not future.cancelled():
                future.set_result(outcome)

    def _outcomes(self, questions: Sequence[Question]) -> list[Answer | Exception]:
        """Questions with equal settings go together, so that one's bad setting fails no other."""
        recommender = self.live.recommender
        groups: dict[tuple, list[int]] = {}
        for at, question in enumerate(questions):
            groups.setdefault(_settings_of(question), []).append(at)
        outcomes: dict[int, Answer | Exception] = {}
        for given, places in groups.items():
            try:
                options = _options(given, self._defaults)
                answers = _answers(recommender, [questions[at] for at in places], options)
                outcomes.update(zip(places, answers, strict=True))
            except Exception as error:
                outcomes.update(dict.fromkeys(places, error))
        return [outcomes[at] for at in range(len(questions))]


def label(recommender: Recommender) -> dict[str, str]:
    manifest = recommender.model.manifest
    return {"name": manifest.settings.model, "fingerprint": manifest.fingerprint}


def _answers(
    recommender: Recommender, questions: list[Question], options: RecommendOptions
) -> list[Answer]:
    requests = [Request(q.history, q.user_id, q.profile, q.exclude or ()) for q in questions]
    model = label(recommender)
    return [
        {"items": items, "fallback": bool(items) and items[0]["interest"] < 0, "model": model}
        for items in recommender.answer(requests, options)
    ]


@lru_cache(maxsize=256)
def _options(given: tuple, defaults: tuple) -> RecommendOptions:
    values = zip(_SETTINGS, given, defaults, strict=True)
    return RecommendOptions.parse(
        **{name: default if value is None else value for name, value, default in values}
    )


def _or_raise(outcome: Answer | Exception) -> Answer:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
