"""The HTTP interface."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from drim_dist.errors import InputError
from drim_dist.serving.access import requiring
from drim_dist.serving.answering import Answerer, label
from drim_dist.serving.live import LiveModel
from drim_dist.serving.messages import (
    MAX_BODY_BYTES,
    Answer,
    Answers,
    Health,
    Message,
    Problem,
    Question,
    Questions,
)
from drim_dist.serving.metrics import Metrics

_SCHEMAS = "#/components/schemas/"


def make_app(live: LiveModel, token: bytes | None) -> ASGIApp:
    """The routes parse and write JSON themselves, which skips two passes over each message."""
    app = FastAPI(title="drim-dist", version=version("drim-dist"), redoc_url=None)
    answerer, metrics = Answerer(live), Metrics(live)

    @app.post("/recommend", **_described(Question, Answer))
    async def recommend(request: Request) -> Response:
        """One user's best items."""
        answer = await answerer.one(Question.read(await _body(request)))
        metrics.count([answer])
        return _json(answer)

    @app.post("/recommend/batch", **_described(Questions, Answers))
    async def recommend_batch(request: Request) -> Response:
        """Several users' best items."""
        questions = Questions.read(await _body(request)).requests
        answers = await run_in_threadpool(answerer.many, questions)
        metrics.count(answers)
        return _json({"results": answers})

    @app.get("/health", response_model=Health)
    async def health() -> Response:
        """200 whenever requests can be answered."""
        stale, model = sorted(live.stale), label(live.recommender)
        return _json({"status": "stale" if stale else "ok", "stale": stale, "model": model})

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(InputError)
    async def refuse(request: Request, error: InputError) -> Response:
        return _json({"detail": str(error)}, 422)

    _complete(app.openapi(), has_token=token is not None)
    return metrics.timing(requiring(app, token) if token else app)


async def _body(request: Request) -> bytearray:
    """A chunked body states no length, so it is counted as it arrives."""
    body = bytearray()
    _check_size(int(request.headers.get("content-length", 0)))
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body))
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return body


def _check_size(num_bytes: int) -> None:
    if num_bytes > MAX_BODY_BYTES:
        raise HTTPException(413, f"A body may hold {MAX_BODY_BYTES:,} bytes. Send less at once.")


def _json(content: Any, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


def _described(question: type[Message], answer: type[Message]) -> dict[str, Any]:
    content = {"application/json": {"schema": {"$ref": _SCHEMAS + question.__name__}}}
    return {
        "response_model": answer,
        "responses": {status: {"model": Problem} for status in (413, 422)},
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def _complete(openapi: dict[str, Any], has_token: bool) -> None:
    """Add what FastAPI cannot see from the routes."""
    batch = Questions.model_json_schema(ref_template=_SCHEMAS + "{model}")
    openapi["components"]["schemas"] |= batch.pop("$defs") | {Questions.__name__: batch}
    if has_token:
        openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        openapi["security"], openapi["paths"]["/health"]["get"]["security"] = [{"token": []}], []
